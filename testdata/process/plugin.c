int plugged_in(void) { return 1; }
