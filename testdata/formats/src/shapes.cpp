// Names that MSVC's scheme mangles, at the top of a chain and inside it.
extern "C" volatile int sink;

namespace shapes {
inline __attribute__((always_inline)) int twice(int side) {
    __asm__ volatile("nop"); /* @twice */
    return side * 2;
}

struct Square {
    int side;
    __attribute__((always_inline)) int edge() const {
        return twice(side) + sink; /* @edge */
    }
    int area(int scale) const;
};

int Square::area(int scale) const {
    return edge() * scale; /* @area */
}
} // namespace shapes
