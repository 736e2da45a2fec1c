// Namespaces, templates, constructors, and a static function that has no linkage name under gcc.
volatile int sink;

static inline __attribute__((always_inline)) void record(int value) {
    sink = value; // @record
}

namespace geometry {

template <typename T> struct Square {
    T side;
    __attribute__((noinline)) explicit Square(T length) : side(length) { record(1); }
    __attribute__((always_inline)) T area() const { return side * side; }
};

template <typename T> __attribute__((noinline)) T measure(const Square<T> &square) {
    return square.area() + sink;
}

int instances = 3;

__attribute__((noinline)) void note(int value) {
    record(value); // @note
}

static __attribute__((noinline)) int twice(int value) { return value * 2 + sink; }

} // namespace geometry

int main(int argc, char **) {
    geometry::Square<int> small(argc);
    geometry::Square<long> large(argc + geometry::instances);
    geometry::note(argc);
    return geometry::twice(measure(small)) + static_cast<int>(measure(large)) < 0;
}
