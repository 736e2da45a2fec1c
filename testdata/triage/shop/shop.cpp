// Dies in the way that its argument names. A macro picks the library that reports the signal.

#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

#if defined GLOG
#include <glog/logging.h>
void install(char *name) { google::InitGoogleLogging(name); google::InstallFailureSignalHandler(); }
#elif defined ABSEIL
#include <absl/debugging/failure_signal_handler.h>
#include <absl/debugging/symbolize.h>
void install(char *name) { absl::InitializeSymbolizer(name); absl::InstallFailureSignalHandler({}); }
#elif defined BOOST || defined NUMBERED
#include <iostream>
#if defined BOOST
#include <boost/stacktrace.hpp>
NOINLINE void print_stack() { std::cerr << boost::stacktrace::stacktrace(); }
#else
#include <execinfo.h>
NOINLINE void print_stack() {
    void *stack[32];
    int count = backtrace(stack, 32);
    char **lines = backtrace_symbols(stack, count);
    for (int i = 0; i < count; i++) fprintf(stderr, "[bt]: (%d) %s\n", i, lines[i]);
}
#endif
void on_signal(int number) { print_stack(); signal(number, SIG_DFL); raise(number); }
void install(char *) { for (int number : {SIGSEGV, SIGABRT, SIGILL, SIGFPE}) signal(number, on_signal); }
#else
void install(char *) {}
#endif

namespace shop {
struct Cart { volatile int total; };
Cart *volatile no_cart;
volatile int zero;

NOINLINE int checkout(Cart *cart) { return cart->total + 1; } // @checkout
NOINLINE int refund(Cart *cart) { cart->total = 0; return 2; } // @refund
NOINLINE int reserve(int items) { assert(items > 5); return items; } // @reserve
NOINLINE int release(int items) { assert(items < 0); return items; } // @release
NOINLINE int parse(int items) { if (items) throw std::runtime_error("bad order"); return 0; } // @parse
NOINLINE int halt(int items) { if (items) __builtin_trap(); return 0; } // @halt
NOINLINE int share(int items) { return items / zero; } // @share
NOINLINE int add(int items) { return items + 0x7fffffff; }
NOINLINE int discard(int items) { void *volatile box = malloc(items); free(box); free(box); return 0; } // @discard
NOINLINE int engrave(int items) { char label[8]; memset(label, 1, items * 12); return puts(label); } // @engrave
NOINLINE int nest(int depth) { volatile char room[64]; room[0] = depth; return nest(depth + 1) + room[0]; }
}

int main(int count, char **arguments) {
    using namespace shop;
    install(arguments[0]);
    std::string bug = arguments[1];
    int result = 0;
    if (bug == "checkout") result = checkout(no_cart); // @main_checkout
    if (bug == "refund") result = refund(no_cart); // @main_refund
    if (bug == "reserve") result = reserve(count); // @main_reserve
    if (bug == "release") result = release(count); // @main_release
    if (bug == "parse") result = parse(count); // @main_parse
    if (bug == "halt") result = halt(count); // @main_halt
    if (bug == "share") result = share(count); // @main_share
    if (bug == "add") result = add(count);
    if (bug == "discard") result = discard(count); // @main_discard
    if (bug == "engrave") result = engrave(count);
    if (bug == "nest") result = nest(count);
    if (bug == "thread") std::thread([&] { result = refund(no_cart) + 1; }).join();
    return result == 42;
}
