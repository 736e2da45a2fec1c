/* Each probed function holds one `nop`. build.sh records its address, and the tests expect the
   lines that are marked with `@`. */
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

struct point {
    long x, y;
    const char *label;
    struct point *next, *previous;
};

extern volatile int sink;
void elsewhere(void);
EXPORT int second(struct point *point);

INLINE void inner(void) {
    __asm__ volatile("nop"); /* @inner */
    sink = 1;
}

INLINE void middle(void) {
    sink = 2;
    inner(); /* @middle */
    sink = 3;
}
