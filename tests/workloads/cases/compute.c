// Two threads compute in registers, and touch no memory. `compute MILLISECONDS`
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *work(void *seed) {
    for (unsigned long x = (unsigned long)seed;;) {
        x = x * 6364136223846793005 + 1;
        __asm__ volatile("" : "+r"(x));
    }
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (long i = 0; i < 2; i++)
        pthread_create(&thread, 0, work, (void *)i);
    usleep(atol(argv[1]) * 1000);
}
