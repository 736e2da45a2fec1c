/* Built as one section, all of which is discarded. gold keeps each function's offset in it. */
extern volatile int state;
void unused_one(void) { state = 4; }
void unused_two(void) { state = 4; state = 5; state = 6; }
void unused_three(void) { state = 4; state = 5; }
