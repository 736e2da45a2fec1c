volatile int tuning;
__attribute__((noinline)) static void prepare(void) { tuning = 7; } /* @prepare */
void radio(void) { prepare(); tuning = 1; } /* @radio */
