// gcc gives the static functions no linkage name, so perf's text names them after their callers.

volatile unsigned long sum;

static inline __attribute__((always_inline)) void spin(long rounds) {
  while (rounds--)
    sum = sum + rounds;
}

__attribute__((noinline)) void leaf(long rounds) { spin(rounds); }

static inline __attribute__((always_inline)) void inner(long rounds) { leaf(rounds); sum = 1; }
inline __attribute__((always_inline)) void outer(long rounds) { inner(rounds); sum = 2; }
__attribute__((noinline)) void middle(long rounds) { outer(rounds); sum = 3; }

__attribute__((noinline)) void descend(int depth);
static inline __attribute__((always_inline)) void again(int depth) { descend(depth - 1); sum = 4; }
void descend(int depth) { depth ? again(depth) : middle(50000000); sum = 5; }

asm(".text; .globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip;"
    "mov $2, %edi; call _Z7descendi; mov $60, %eax; xor %edi, %edi; syscall;"
    ".cfi_endproc; .size _start, . - _start");
