/* Three functions with a stack frame, and a leaf without one. */
volatile int sink;

__attribute__((noinline)) void leaf(void) { sink++; }

__attribute__((noinline)) int first(int kept) {
    leaf();
    return kept + sink;
}

__attribute__((noinline)) int second(int kept) { return first(kept) * first(sink) + kept; }

int main(void) { return second(sink) + second(1) + first(2); }
