/* Compiled as init/main.c, where the kernel's scripts look for start_kernel. */
volatile int sink;

static inline __attribute__((always_inline)) void store(int value) {
    sink = value; /* @store */
}

__attribute__((noinline)) void vfs_read(int count) {
    store(count); /* @vfs_read */
}

__attribute__((section(".init.text"))) void start_kernel(void) {
    sink = 2; /* @start_kernel */
    vfs_read(sink);
}

/* faddr2line cannot size the last function of a section. */
void last(void) {}
__attribute__((section(".init.text"))) void last_init(void) {}
