/* Built for size, so that each function starts where the one before it ends. */
volatile int sink;
static void hidden(int value);

__declspec(dllexport) int first(int value) {
    hidden(value);
    return sink + 1;
}

__declspec(dllexport) int second(int value) {
    hidden(value);
    hidden(value * 7);
    return sink + 2;
}

/* Not exported, and on the 64-bit processors without unwind data either. */
static __attribute__((noinline)) void hidden(int value) {
    __asm__ volatile("nop");
    sink = value;
}
