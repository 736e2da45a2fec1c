// Prints one address of the kind that the argument names, then waits for a line.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void say(void *address) {
  printf("%p\n", address);
  fflush(stdout);
  getchar();
}

static void compile(const char *path, char *code, const char *name) {
  FILE *map = fopen(path, "a");
  fprintf(map, "%lx 40 %s\n", (unsigned long)code, name);
  fclose(map);
  say(code + 4);
}

static pthread_t first;

static void *outlive(void *unused) {
  pthread_join(first, NULL);
  // Its memory is released a moment after it can be joined.
  for (FILE *maps; (maps = fopen("/proc/self/maps", "r")) && fgetc(maps) != EOF; fclose(maps))
    usleep(1000);
  say(outlive);
  return unused;
}

int main(int count, char **words) {
  if (!strcmp(words[1], "vdso")) {
    void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
    say(dlsym(vdso, "__vdso_getcpu") ?: dlsym(vdso, "__kernel_clock_getres"));
  } else if (!strcmp(words[1], "jit")) {
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    unlink(path);
    compile(path, code, "JS:~add a.js:1");
    compile(path, code, "JS:*mul a.js:9");
    unlink(path);
    say(code);
  } else if (!strcmp(words[1], "thread")) {
    pthread_t second;
    first = pthread_self();
    pthread_create(&second, NULL, outlive, NULL);
    pthread_exit(NULL);
  } else {
    say(main);
  }
}
