/* Copied into two folders, whose object files then differ in no function's name or size. */
extern volatile int sink;

__attribute__((constructor)) static void twin(void) { sink = 6; } /* @twin */
