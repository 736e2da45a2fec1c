/* Inlined calls, a loop with discriminators, a cold part, an alias, globals and locals. */
#include "include/scale.h"

volatile int sink;
int table[8] = {1, 2, 3, 4, 5, 6, 7, 8}; /* @table */
static volatile long counter = 1;

#ifdef FREESTANDING
static void abort(void) { __builtin_trap(); }
#else
#include <stdlib.h>
#endif

__attribute__((noinline)) void leaf(int value) { /* @leaf_declaration */
    scale(value); /* @leaf */
}

void leaf_alias(int value) __attribute__((alias("leaf")));

static __attribute__((noinline)) void fill(volatile char *bytes, int count) {
    for (int i = 0; i < count; i++) bytes[i] = (char)table[i & 7]; /* @fill */
}

__attribute__((noinline)) int framed(int count) { /* @framed */
    volatile char buffer[24]; /* @buffer */
    volatile long total = counter++;
    fill(buffer, count);
    for (int i = 0; i < count; i++) scale(buffer[i]);
    return (int)total;
}

__attribute__((noinline)) int hot(int value) {
    if (__builtin_expect(value == 42, 0)) {
        sink = -1;
        abort();
    }
    return value + sink;
}

int main(int argc, char **argv) { /* @main */
    (void)argv;
    leaf(argc);
    return framed(argc) + hot(argc) < 0;
}
