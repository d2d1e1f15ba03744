/* A noisy neighbour: two threads that each copy memory and sleep by turns, for up to 300 ms at a time, until killed. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 64 << 20, CHUNK = 1 << 20 };

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void *burst(void *unused) {
    char *buffer = malloc(BYTES);
    for (long at = 0;; usleep(random() % 300000))
        for (long until = now_us() + random() % 300000; now_us() < until; at = (at + CHUNK) % BYTES) {
            memcpy(buffer + at, buffer + (at + BYTES / 2) % BYTES, CHUNK);
            asm volatile("" : : "r"(buffer) : "memory");
        }
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, burst, NULL);
    puts("fact ready 0");
    fflush(stdout);
    burst(NULL);
}
