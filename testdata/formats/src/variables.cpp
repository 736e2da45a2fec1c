// Globals for DATA and locals for FRAME, with every kind of type whose size must be worked out.
struct Pair {
    int first, second;
    int sum() const;
};
typedef const Pair Constant;
enum class Colour : short { red };

int table[3][5] = {{1}}; /* @table */
struct Tally { static long instances; }; long Tally::instances = 1; /* @instances */
namespace space {
Pair pair = {1, 2}; /* @pair */
}
static volatile char flag = 1; /* @flag */
thread_local int per_thread = 1;

__attribute__((noinline)) void keep(const volatile void *pointer) {
    __asm__ volatile("" : : "r"(pointer) : "memory");
}

static inline __attribute__((always_inline)) void nested(int depth) {
    char scratch[24]; /* @scratch */
    keep(scratch);
    keep(&depth);
}

int Pair::sum() const { return first + second; }

extern "C" int locals(int count, Pair &reference) {
    static int calls = 1; /* @calls */
    int grid[2][3]; /* @grid */
    Constant constant = {count, 2}; /* @constant */
    Colour colour = Colour::red;
    int Pair::*field = &Pair::first;
    int (Pair::*method)() const = &Pair::sum;
    char *__restrict text = nullptr;
    __asm__ volatile("nop");
    keep(grid), keep(&constant), keep(&colour), keep(&field), keep(&method), keep((const void *)&text);
    {
        char sized_late[count];
        keep(sized_late);
    }
    nested(count);
    keep(&calls), keep(&flag);
    return reference.first;
}

extern "C" void wide() {
    char buffer[256];
    __asm__ volatile("nop");
    keep(buffer);
}

int main() { return locals(1, space::pair); }
