volatile int level;
__attribute__((section(".lamp"))) void lamp(void) { level = 1; } /* @lamp */
__attribute__((section(".horn"))) void horn(void) { level = 2; } /* @horn */
void _start(void) { for (;;) level = 0; } /* @_start */
