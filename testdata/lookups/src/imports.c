/* Taking its address as well puts a function's stub in .plt.got. */
int alpha(int), beta(int), gamma_(int);
void *address(void) { return gamma_; }
int exported(int x) { return alpha(x) + beta(x) + gamma_(x); }
#ifdef INDIRECT
static int plain(int x) { return x; }
static void *choose(void) { return plain; }
__attribute__((visibility("hidden"), ifunc("choose"))) int chosen(int);
int uses_chosen(int x) { return chosen(x) + 1; }
#endif
