/* Writes past a heap block from an inlined function, for AddressSanitizer. */
#include <stdlib.h>

static inline __attribute__((always_inline)) void poke(volatile char *bytes, int at) {
    bytes[at] = 1; /* @poke */
}

__attribute__((noinline)) void overflow(int at) {
    char *bytes = malloc(8);
    poke(bytes, at); /* @overflow */
    free(bytes);
}

int main(int argc, char **argv) {
    overflow(7 + argc);
    return 0;
}
