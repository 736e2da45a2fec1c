/* It starts as radio.c does, with a function of the same name and size. */

volatile int speed;
__attribute__((noinline)) static void prepare(void) { speed = 8; } /* @prepare */
void motor(void) { prepare(); speed = 2; } /* @motor */
void brake(void) { speed = 0; speed = 1; } /* @brake */
