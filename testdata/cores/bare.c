// Crashes without a C library, so that its cores can be unwound on any machine.
// The first letter of the argument picks the bug.

#define N __attribute__((noinline))

#ifdef __x86_64__
enum { MUNMAP = 11, SIGACTION = 13, PAUSE = 34, GETPID = 39, CLONE = 56, KILL = 62 };

static inline long call_system(long number, long a, long b, long c, long d) {
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
}

__asm__(".text; .globl _start; .type _start, @function\n"
        "_start: .cfi_startproc; .cfi_undefined rip; xor %ebp, %ebp; mov %rsp, %rdi; call enter; hlt; .cfi_endproc\n"
        ".size _start, . - _start\n"
        // As in musl, the trampoline has no table.
        "nop; .globl restore; restore: mov $15, %rax; syscall\n"
        ".type spawn, @function\n"
        "spawn: mov $56, %eax; syscall; test %eax, %eax; jz 1f; ret\n"
        "1: .cfi_startproc; .cfi_undefined rip; xor %ebp, %ebp; call work; hlt; .cfi_endproc\n"
        ".size spawn, . - spawn");
#else
enum { MUNMAP = 215, SIGACTION = 134, PAUSE = 73, GETPID = 172, CLONE = 220, KILL = 129 };

static inline long call_system(long number, long a, long b, long c, long d) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

__asm__(".text; .globl _start; .type _start, %function\n"
        "_start: .cfi_startproc; .cfi_undefined x30; mov x29, 0; mov x0, sp; bl enter; brk 0; .cfi_endproc\n"
        ".size _start, . - _start\n"
        "nop; .globl restore; restore: mov x8, 139; svc 0\n"
        ".type spawn, %function\n"
        "spawn: mov x8, 220; svc 0; cbz x0, 1f; ret\n"
        "1: .cfi_startproc; .cfi_undefined x30; mov x29, 0; bl work; brk 0; .cfi_endproc\n"
        ".size spawn, . - spawn");
#endif

enum { SIGABRT = 6, SIGSEGV = 11, SIGALRM = 14, SA_SIGINFO = 4, SA_RESTORER = 0x4000000 };
enum { AT_SYSINFO_EHDR = 33, THREAD_FLAGS = 0x50f00 };

void restore(void);
long spawn(long flags, void *stack);

int *volatile nothing;
int (*volatile no_function)(void);
volatile int is_waiting;

static inline int total_of(int *cart) { return *cart + BUILD; } // @total_of
N int checkout(int *cart) { return total_of(cart) * 3; }        // @checkout

N int order(int items) {
    volatile int list[items]; // A frame of no fixed size.
    list[0] = checkout(nothing); // @order
    return list[0];
}

N int dispatch(void) { return no_function() + 1; } // @dispatch

N int descend(int depth) {
    volatile char room[64];
    room[0] = depth;
    return descend(depth + 1) + room[0];
}

N long send(int signal) { return call_system(KILL, call_system(GETPID, 0, 0, 0, 0), signal, 0, 0); }
N void give_up(int signal) { is_waiting = send(SIGABRT); }
N void tick(int signal) { is_waiting = *nothing; } // @tick

N void handle(int signal, void (*handler)(int), long flags) {
    long action[4] = {(long)handler, flags | SA_RESTORER, (long)restore, 0};
    call_system(SIGACTION, signal, (long)action, 0, 8);
}

N void idle(void) {
    for (is_waiting = 1;;) call_system(PAUSE, 0, 0, 0, 0);
}

N int work(void) {
    while (!is_waiting) {}
    return order(2) + 1; // @work
}

N int main(int count, char **arguments) {
    static char stack[4096] __attribute__((aligned(16)));
    switch (*arguments[1]) {
    case 'n': return dispatch() + 1; // @main-null
    case 'd': return descend(0) + 1;
    case 'a': handle(SIGALRM, tick, 0); return send(SIGALRM) + 1;
    case 't': spawn(THREAD_FLAGS, stack + sizeof stack); idle(); return 0;
    case 'h': handle(SIGSEGV, give_up, 0); break;
    case 'i': handle(SIGSEGV, give_up, SA_SIGINFO); break;
    }
    return order(count) + 1; // @main
}

void enter(long *start) {
    long *entry = start + start[0] + 2;
    while (*entry++) {}
    // The vDSO is the kernel's code, which has no place in a fixture.
    for (; *entry; entry += 2)
        if (*entry == AT_SYSINFO_EHDR) call_system(MUNMAP, entry[1], 8192, 0, 0);
    is_waiting = main(start[0], (char **)start + 1);
}
