/* Two threads write one global in a known order, for ThreadSanitizer. */
#include <pthread.h>

int contested;
static int written;

static void *writer(void *unused) {
    contested = 1; /* @writer */
    __atomic_store_n(&written, 1, __ATOMIC_RELAXED);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, writer, 0);
    while (!__atomic_load_n(&written, __ATOMIC_RELAXED)) {}
    contested = 2;
    return pthread_join(thread, 0);
}
