// A program with known bugs; its argument picks one. Tests find a line by the mark at its end.
#include <execinfo.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))

volatile int sink;
volatile int zero;

namespace store {

template <typename T> struct Table {
  T *cells;
  INLINE T at(int index) const {
    return cells[index]; // @at
  }
};

KEEP int lookup(const Table<int> &table, int index) {
  return table.at(index) + 1; // @lookup
}

} // namespace store

namespace {

KEEP void overflow(int count) {
  store::Table<int> table{static_cast<int *>(calloc(count, sizeof(int)))}; // @calloc
  sink = store::lookup(table, count); // @overflow
  free(table.cells);
}

KEEP void release(int *cells) {
  free(cells); // @release
  sink = 0;
}

KEEP void use_after_free() {
  int *cells = static_cast<int *>(malloc(8));
  release(cells);
  auto read = [cells]() KEEP { return cells[zero]; }; // @lambda
  sink = read(); // @use_after_free
}

KEEP void leak(int size) {
  void *volatile lost = malloc(size); // @leak
  lost = nullptr;
}

KEEP void add(int step) {
  sink = INT_MAX;
  sink = sink + step; // @add
}

KEEP void *count_up(void *) {
  sink = sink + 1; // @count_up
  return nullptr;
}

KEEP void race() {
  pthread_t thread;
  pthread_create(&thread, nullptr, count_up, nullptr);
  usleep(50000);
  sink = 2; // @race
  pthread_join(thread, nullptr);
}

KEEP void write_to(volatile int *target) {
  *target = 1; // @write_to
}

KEEP void null_write() {
  write_to(reinterpret_cast<int *>(zero + 8L)); // @null_write
  sink = 0;
}

void on_signal(int) {
  void *frames[32];
  backtrace_symbols_fd(frames, backtrace(frames, 32), 2); // @on_signal
  _exit(1);
}

KEEP void print_backtrace() {
  void *frames[32];
  int count = backtrace(frames, 32); // @print_backtrace
  char **lines = backtrace_symbols(frames, count);
  for (int i = 0; i < count; i++)
    fprintf(stderr, "%s\n", lines[i]);
  free(lines);
}

KEEP void spin() {
  for (int i = 0; i < 30000000; i++) sink = sink + 1; // @spin
}

} // namespace

int main(int, char **argv) {
  for (char **bug = argv + 1; *bug; bug++) {
    if (!strcmp(*bug, "overflow"))
      overflow(zero + 4); // @main_overflow
    if (!strcmp(*bug, "use-after-free"))
      use_after_free(); // @main_use_after_free
    if (!strcmp(*bug, "leak"))
      leak(zero + 24); // @main_leak
    if (!strcmp(*bug, "add"))
      add(zero + 1); // @main_add
    if (!strcmp(*bug, "race"))
      race(); // @main_race
    if (!strcmp(*bug, "handler"))
      signal(SIGSEGV, on_signal);
    if (!strcmp(*bug, "null"))
      null_write(); // @main_null
    if (!strcmp(*bug, "backtrace"))
      print_backtrace(); // @main_backtrace
    if (!strcmp(*bug, "spin"))
      spin(); // @main_spin
  }
  return 0;
}
