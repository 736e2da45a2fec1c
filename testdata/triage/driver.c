// Stands in for a kernel, a kernel module and a macOS program, whose logs the tests write.
#define KEEP __attribute__((noinline))

#ifdef __ELF__
#define INIT __attribute__((section(".init.text")))
#else
#define INIT
#endif

volatile int sink;
int *volatile device;

static inline __attribute__((always_inline)) void poke(int *target) {
  *target = 1; // @poke
}

KEEP void reset(int *target) {
  poke(target); // @reset
}

KEEP void probe(void) {
  reset(device); // @probe
  sink = 2;
}

INIT int main(void) {
  probe(); // @main
  sink = 3;
  return 0;
}
