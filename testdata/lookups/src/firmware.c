/* Each function is on one line, marked with its name. Nothing calls those named unused. */
volatile int state;
void from_other(void);
void unused_twin(void) { state = 1; }
void unused_long(void) { state = 1; state = 2; state = 3; state = 4; state = 5; state = 6; state = 7; state = 8; state = 9; state = 10; state = 11; state = 12; }
__attribute__((noinline)) void first(void) { state = 2; } /* @first */
void run(void) { first(); from_other(); state = 3; } /* @run */
