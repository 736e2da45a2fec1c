/* The linker discards `dead`, but its DWARF stays, at address 0 and large enough to reach `main`. */
volatile int sink;

void dead(void) {
    __asm__ volatile(".fill 0x4000, 1, 0x90");
    sink = 1;
}

int main(void) { /* @main */
    return sink;
}
