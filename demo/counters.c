/* Two threads count into neighbouring fields of one struct. Build with -DPADDED for the fix. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct stats {
    atomic_long requests;
#ifdef PADDED
    _Alignas(64)
#endif
    atomic_long errors;
};

static atomic_bool stop;

static void *count_requests(void *shared) {
    struct stats *stats = shared;
    while (!stop)
        stats->requests++;
    return NULL;
}

static void *count_errors(void *shared) {
    struct stats *stats = shared;
    while (!stop)
        stats->errors++;
    return NULL;
}

int main(void) {
    struct stats *stats = aligned_alloc(64, 128);
    *stats = (struct stats){0};
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, count_requests, stats);
    pthread_create(&threads[1], NULL, count_errors, stats);
    nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
    stop = 1;
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    printf("%ld counted in 2 s\n", stats->requests + stats->errors);
}
