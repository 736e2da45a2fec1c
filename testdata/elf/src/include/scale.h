/* Code in a header, inlined two levels deep. */
extern volatile int sink;

static inline __attribute__((always_inline)) void store(int value) {
    sink = value; /* @store */
}

static inline __attribute__((always_inline)) void scale(int value) {
    store(value * 7); /* @scale */
}
