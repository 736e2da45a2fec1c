#include "sample.h"

void elsewhere(void) {
    __asm__ volatile("nop"); /* @elsewhere */
}

EXPORT NOINLINE int second(struct point *point) {
    sink = point->x;
    middle(); /* @second */
    return point->y;
}
