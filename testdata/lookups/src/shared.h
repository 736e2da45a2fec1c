__attribute__((noinline)) inline int shared(int x) { return x * 5; }
