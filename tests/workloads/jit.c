/* Rewrites one page of code over and over. Each version uses its own word, through its own register. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static long first[64] __attribute__((aligned(512))), second[64] __attribute__((aligned(512)));

/* An argument is where to write the map instead. */
int main(int count, char **arguments) {
    /* lock incq OFFSET(REGISTER); dec %rdx; jnz back; ret */
    static const unsigned char versions[2][11] = {
        {0xf0, 0x48, 0xff, 0x47, 0x08, 0x48, 0xff, 0xca, 0x75, 0xf6, 0xc3},
        {0xf0, 0x48, 0xff, 0x46, 0x50, 0x48, 0xff, 0xca, 0x75, 0xf6, 0xc3},
    };
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    memset(page, 0xcc, 4096);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(count > 1 ? arguments[1] : path, "w");
    fprintf(map, "%lx b compiled_loop\n%lx 40 discarded\n", (long)page + 256, (long)page + 1024);
    fclose(map);
    printf("fact used %lx %lx %x\n", (long)&first[1], (long)&second[10], getpid());
    fflush(stdout);
    for (int round = 0; round < 30; round++) {
        memcpy(page + 256, versions[round % 2], 11);
        ((void (*)(long *, long *, long))(page + 256))(first, second, 10000000);
    }
    /* New code, which the map does not list, takes the place of the discarded function. */
    memset(page + 1024, 0x90, 64);
    memcpy(page + 1024, versions[0], 11);
    ((void (*)(long *, long *, long))(page + 1024))(first + 32, second, 30000000);
}
