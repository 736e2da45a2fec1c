#ifndef MOVED
int work(int x) { return x * 3; } // @before
#else
int work(int x) { return x * 3; } // @after
#endif
