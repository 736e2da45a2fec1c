volatile int probe;
static inline int inner(int x) { probe = x; return probe; } /* @inner */
int helper(int x) { return inner(x) * 3; } /* @helper */
