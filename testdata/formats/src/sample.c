#include "sample.h"

volatile int sink;
struct point origin = {1, 2, "origin"}; /* @origin */

static NOINLINE void hidden(void) {
    __asm__ volatile("nop"); /* @hidden */
    sink = 4;
}

/* The calls come first, so that relaxation on RISC-V moves the code after them. */
EXPORT NOINLINE int outer(void) {
    hidden();
    second(&origin);
    middle(); /* @outer */
    return sink;
}

EXPORT NOINLINE void crossing(void) {
    elsewhere(); /* @crossing */
    sink = 5;
}

#ifdef MODULE
__attribute__((section(".init.text"))) int setup(void) {
    hidden();
    inner(); /* @setup */
    return 0;
}

__attribute__((section(".exit.text"))) void teardown(void) {
    __asm__ volatile("nop"); /* @teardown */
}

/* As in a kernel module, data that also starts at 0 in its section. */
__attribute__((section(".gnu.linkonce.this_module"))) char __this_module[256] = "sample";
#endif

int main(void) {
    crossing();
    return outer();
}
