// A JIT that compiles one function after another at the start of a page, and lists each in its perf map. They all have
// the same code, and function N counts in line N of `words`.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static _Alignas(4096) long words[4][8];

int main(void) {
    // lock incq (%rdi); dec %rsi; jnz back; ret
    static const unsigned char body[] = {0xf0, 0x48, 0xff, 0x07, 0x48, 0xff, 0xce, 0x75, 0xf7, 0xc3};
    char path[64], *pages = mmap(0, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages, 4096);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int function = 0; function < 4; function++) {
        void (*code)(long *, long) = memcpy(pages + 4096, body, sizeof body);
        fprintf(map, "%lx %zx method_%d\n", (long)code, sizeof body, function);
        fflush(map);
        while (clock() < (function + 1) * CLOCKS_PER_SEC / 2) code(words[function], 100000);
    }
}
