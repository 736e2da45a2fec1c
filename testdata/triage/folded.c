// Pairs of functions with the same code, for the linker to fold. The argument picks a path.
#include <execinfo.h>

#define KEEP __attribute__((noinline))

volatile int sink;

KEEP void trace(void) {
  void *frames[16];
  backtrace_symbols_fd(frames, backtrace(frames, 16), 2); // @trace
  sink = 0;
}

KEEP void left(void) {
  trace(); // @left
  sink = 1;
}

KEEP void right(void) {
  trace(); // @right
  sink = 1;
}

void (*volatile either)(void) = right;

int main(int count, char **arguments) {
  if (arguments[1][0] == 'l')
    left(); // @main_left
  if (arguments[1][0] == 'r')
    right(); // @main_right
  if (arguments[1][0] == 'e')
    either();
  return count - 2;
}
