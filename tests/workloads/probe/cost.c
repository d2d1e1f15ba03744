/* Fixed amounts of work, timed by their own clock. */
#include "probe.h"
#include <time.h>

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

/* The given number of page faults, each on a line of its own. */
void storm(char **arguments) {
    const size_t count = 4096;
    volatile char *pages = map(count * PAGE, MAP_PRIVATE, -1);
    uint64_t start = now_ns();
    for (long i = 0, faults = atol(arguments[0]); i < faults; i++) {
        if (i % count == 0)
            madvise((void *)pages, count * PAGE, MADV_DONTNEED);
        pages[i % count * PAGE + i / count % 64 * 64] = 1;
    }
    FACT("nanoseconds", now_ns() - start);
}

void spin(char **arguments) {
    static volatile uint64_t table[512];
    uint64_t start = now_ns(), state = AT(arguments);
    for (long i = 0; i < 300000000; i++)
        state = state * 6364136223846793005 + table[state >> 55];
    FACT("nanoseconds", now_ns() - start, state);
}
