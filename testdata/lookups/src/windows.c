volatile int state;
int work(int x) { state = x; __asm__(".globl inside; inside:"); state = 1; __asm__(".globl _fu0___state; _fu0___state:"); return x * 3; } /* @work */
__attribute__((weak)) int soft(int x) { return x + 1; } /* @soft */
int start(void) { return work(1) + soft(2); } /* @start */
