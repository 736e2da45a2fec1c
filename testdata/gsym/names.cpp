// Functions without linkage names, nested inlining, and a function in two pieces.
#define KEEP __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))

volatile int sink;

namespace outer {
namespace {
KEEP int hidden(int x) {
    return x * sink;
}

struct Counter {
    int value;
    INLINE int next() {
        sink = value;
        return ++value;
    }
};
}  // namespace

extern "C" KEEP int plain(int x) {
    return x - sink;
}

template <typename T> INLINE T twice(T x) {
    Counter counter{x};
    return counter.next() + counter.next();
}

struct Shape {
    KEEP Shape(int x);
    int side;
};

Shape::Shape(int x) : side(x + sink) {}
}  // namespace outer

KEEP __attribute__((cold)) void complain(int x) {
    sink = x;
}

int main(int count, char **) {
    auto add = [&](int x) KEEP { return x + count + sink; };
    int total = outer::twice(count);
    if (total == 7) {
        complain(total);
        total = outer::twice(sink);
        complain(total);
    }
    for (int i = 0; i < count; i++) total += outer::hidden(i);
    return add(total) + outer::plain(total) + outer::Shape(total).side;
}
