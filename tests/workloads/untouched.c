// Maps and unmaps a page that it never touches, for two seconds.
#include <sys/mman.h>
#include <time.h>

int main(void) {
    while (clock() < 2 * CLOCKS_PER_SEC)
        for (int round = 0; round < 1000; round++)
            munmap(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}
