// A program without the C library, so that its stacks are the same on every machine.
// It forks. The child renames itself and works, and then runs the program that its argument names.

volatile unsigned long sum;
volatile char pages[8][4096];

static inline __attribute__((always_inline)) long call(long number, long a = 0, long b = 0) {
  asm volatile("xor %%edx, %%edx; xor %%r10d, %%r10d; syscall"
               : "+a"(number) : "D"(a), "S"(b) : "rcx", "rdx", "r10", "r11", "memory");
  return number;
}

inline __attribute__((always_inline)) void bump(long step) {
  sum = sum * 3 + step; // @bump
}

namespace ns {

template <class T> struct Mill {
  __attribute__((noinline)) static void grind(T rounds) {
    for (T step = 0; step < rounds; step++)
      bump(step); // @grind
  }
};

__attribute__((noinline)) void heavy(long rounds) {
  Mill<long>::grind(3 * rounds); // @heavy
  sum = 0;
}

__attribute__((noinline)) void light(int rounds) {
  for (auto &page : pages)
    page[0] = 1;
  Mill<int>::grind(rounds);
  sum = 1;
}

} // namespace ns

extern "C" __attribute__((noinline, used)) void run(long *arguments) {
  const long fork = 57, execve = 59, exit = 60, wait = 61, prctl = 157, set_name = 15;
  const long rounds = 6000000;
  if (arguments[0] > 1 && call(fork) == 0) {
    call(prctl, set_name, (long)"child 1");
    ns::light(2 * rounds);
    call(execve, arguments[2], (long)&arguments[2]);
  }
  ns::heavy(rounds); // @run
  ns::light(rounds);
  call(wait, -1);
  call(exit);
}

asm(".text; .globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip;"
    "xor %ebp, %ebp; mov %rsp, %rdi; call run; hlt; .cfi_endproc; .size _start, . - _start");
