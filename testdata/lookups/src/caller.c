int helper(int);
__attribute__((noinline)) int work(int x) { return helper(x) + 1; } /* @work */
int start(int x) { return work(x) == 77; }
