int global;
int add(int x) { return x + global; } /* @add */
int start(void) { return add(1); } /* @start */
