// Folded functions that their own declarations cannot tell apart.
#define KEEP __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))

volatile int sink;

struct Left {
    static INLINE void step(int x) {
        sink = x;
    }
    static KEEP int finish(int x) {
        return x - sink;
    }
};

struct Right {
    static INLINE void step(int x) {
        sink = x;
    }
    static KEEP int finish(int x) {
        return x - sink;
    }
};

// Both instances have these lines, and each inlines one function twice.
template <typename Side> KEEP int walk(int x) {
    Side::step(x);
    x += sink;
    Side::step(x);
    return Side::finish(x) * 5;
}

namespace {
KEEP int first(int x) {
    return x * 13 - sink;
}

KEEP int second(int x) {
    return x * 13 - sink;
}
}  // namespace

// Its two constructors are aliases of each other, and are not folded.
struct Shape {
    KEEP Shape(int x);
    int side;
};

Shape::Shape(int x) : side(x ^ sink) {}

int main(int count, char **) {
    count += walk<Left>(count);
    count += walk<Right>(count);
    count += first(count);
    count += second(count);
    return count + Shape(count).side;
}
