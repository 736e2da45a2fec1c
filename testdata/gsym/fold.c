/* Functions that compile to the same code, for the linker to fold. */
#define KEEP __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

volatile int sink;
int other_entry(int);

INLINE void note_a(int x) {
    sink = x;
}

INLINE void note_b(int x) {
    sink = x;
}

KEEP int leaf_a(int x) {
    note_a(x);
    return sink + 1;
}

KEEP int leaf_b(int x) {
    note_b(x);
    return sink + 1;
}

KEEP int mid_a(int x) {
    int y = leaf_a(x);
    return y * 3;
}

KEEP int mid_b(int x) {
    int y = leaf_b(x);
    return y * 3;
}

/* other.c has a function of this name and code too. */
static KEEP int twin(int x) {
    sink = x ^ 77;
    return sink - 5;
}

KEEP int alone(int x) {
    return x * 11 + sink;
}
#ifdef __ELF__
int alone_alias(int) __attribute__((alias("alone")));
#endif

KEEP __attribute__((noreturn)) void stop_a(void) {
    for (;;) sink = 9;
}

KEEP __attribute__((noreturn)) void stop_b(void) {
    for (;;) sink = 9;
}

/* The call is the last instruction, so it returns to the function's end. */
KEEP void ends_in_call(void) {
    sink = 4;
    stop_b();
}

INLINE int through(int x) {
    return mid_b(x) + sink;
}

int (*volatile indirect)(int) = mid_a;

int main(int count, char **arguments) {
    int total = mid_a(count);
    total += through(total);
    total += indirect(total);
    total += twin(total);
    total += other_entry(total);
    total += alone(total);
    if (total == 1) ends_in_call();
    return total + !arguments;
}
