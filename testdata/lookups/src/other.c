extern volatile int state;
void unused_other_twin(void) { state = 5; }
void from_other(void) { state = 6; state = 7; } /* @from_other */
