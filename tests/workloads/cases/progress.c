// Two threads compute in registers, and each stores its progress after every piece. `progress MILLISECONDS ROUNDS`
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

_Alignas(128) volatile unsigned long progress[2];
_Alignas(128) volatile int stop;
_Alignas(128) int rounds;

static void *work(void *number) {
    for (unsigned long x = 1; !stop;) {
        for (int i = 0; i < rounds; i++) {
            x ^= x << 13;
            x ^= x >> 7;
            x ^= x << 17;
        }
        progress[(long)number] = x;
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    rounds = atoi(argv[2]);
    for (long i = 0; i < 2; i++)
        pthread_create(&thread, 0, work, (void *)i);
    usleep(atol(argv[1]) * 1000);
}
