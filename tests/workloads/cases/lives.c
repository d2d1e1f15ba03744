// One address holds one struct after another. `lives HOW` says how the memory changes hands in between.
// The last struct is shared falsely, for half of the CPU time. The first is one thread's, unless HOW is `contended`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct first { atomic_long done; };
struct pair { atomic_long left, right; };

static const char *how;
static long turn_ms = 600;

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define COUNT(name, type, field)                             \
    __attribute__((noinline)) void *name(void *block) {      \
        type *own = block;                                   \
        for (long end = cpu_ms() + turn_ms; cpu_ms() < end;) \
            for (int i = 0; i < 20000; i++) own->field++;    \
        return NULL;                                         \
    }
COUNT(count_done, struct first, done)
COUNT(count_left, struct pair, left)
COUNT(count_right, struct pair, right)

static void together(void *(*one)(void *), void *(*other)(void *), void *block) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, one, block);
    pthread_create(&threads[1], NULL, other, block);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static int is(const char *name) { return strcmp(how, name) == 0; }

// Gives back the block, if there is one, and gets another at the same address.
static void *renew(void *block) {
    if (is("brk")) {
        if (block) sbrk(-8192);
        return (void *)(((long)sbrk(8192) + 4095) & -4096);
    }
    if (is("madvise")) {
        if (block) madvise(block, 4096, MADV_DONTNEED);
        return block ? block : mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (is("file")) {
        if (block) munmap(block, 4096);
        unlink("block");
        int file = open("block", O_CREAT | O_RDWR, 0600);
        block = ftruncate(file, 4096) ? NULL : mmap(block, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        return block;
    }
    free(block);
    return malloc(sizeof(struct pair));
}

int main(int argc, char **argv) {
    how = argv[1];
    // Lives far shorter than a window.
    int rounds = is("briefly") ? 30 : 1;
    turn_ms /= rounds;
    // Starting threads allocates memory, which must not move the break later.
    void *block = NULL, *volatile spare = malloc(1);
    while (rounds--) {
        block = renew(block);
        if (is("contended"))
            together(count_done, count_done, block);
        else
            count_done(block), count_done(block);
        block = renew(block);
        together(count_left, count_right, block);
    }
    free(spare);
}
