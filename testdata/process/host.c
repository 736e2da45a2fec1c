/* Prints the addresses of main and of a byte deep in .bss, then, when told to, of a plug-in. */
#include <dlfcn.h>
#include <stdio.h>

char zeros[1 << 16];

int main(void) {
    setbuf(stdout, NULL);
    printf("%p\n%p\n", (void *)main, (void *)&zeros[1 << 15]);
    getchar();
    printf("%p\n", dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged_in"));
    return getchar() == EOF;
}
