// Spends its time in an inlined function, for the profilers.
volatile unsigned sink;

namespace work {

inline __attribute__((always_inline)) void mix(unsigned round) {
    sink = sink * 31 + round; // @mix
}

template <typename Count> __attribute__((noinline)) void spin(Count rounds) {
    for (Count round = 0; round < rounds; round++) mix(round);
}

} // namespace work

int main(int argc, char **) {
    work::spin(200000000u * argc);
}
