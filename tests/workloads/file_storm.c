// Maps one file after another at one address, far too often to be followed, and adds to word N of a file whose name ends
// in N. With "fresh", each file is deleted after its turn, so the next gets its inode's number.
// Run: file_storm FOLDER kept|fresh MILLISECONDS
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { FILES = 8, PAGE = 65536 };

static long now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

__attribute__((noinline)) static void add_to(long *word, int times) {
    while (times--)
        __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST);
}

static long *map(const char *path, void *address) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, PAGE))
        exit(1);
    long *words = mmap(address, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return words;
}

int main(int count, char **arguments) {
    char path[4096];
    long *steady = NULL;
    for (long turn = 0, end = now_ms() + atol(arguments[3]); now_ms() < end; turn++) {
        // One more file is mapped in the middle of the storm, and stays.
        if (turn == 5000) {
            snprintf(path, sizeof path, "%s/steady-0", arguments[1]);
            steady = map(path, (void *)0x2000000000);
        }
        if (steady)
            add_to(steady, 500);
        snprintf(path, sizeof path, "%s/turn-%ld", arguments[1], turn % FILES);
        long *words = map(path, (void *)0x1000000000);
        add_to(words + turn % FILES, 1000);
        munmap(words, PAGE);
        if (arguments[2][0] == 'f')
            unlink(path);
        // Some that are never used make it a storm however slow the file system is.
        for (int spare = 0; spare < 4; spare++)
            munmap(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE);
    }
    return 0;
}
