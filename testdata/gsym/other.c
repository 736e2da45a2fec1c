/* A second unit, with functions that fold into those of fold.c. */
#define KEEP __attribute__((noinline))

extern volatile int sink;

static KEEP int twin(int x) {
    sink = x ^ 77;
    return sink - 5;
}

KEEP int leaf_c(int x) {
    sink = x;
    return sink + 1;
}

int other_entry(int x) {
    int y = twin(x);
    return y + leaf_c(y);
}
