/* For the benchmarks. Those that are timed use their own clock. */
#include "probe.h"
#include <linux/futex.h>
#include <sched.h>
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

/* Reads the clock for some milliseconds, and adds up the time for which something else had the CPU. */
void gaps(char **arguments) {
    const uint64_t longest_read_ns = 500;
    uint64_t start = now_ns(), last = start, lost = 0, end = start + atol(arguments[0]) * 1000000;
    for (uint64_t now; (now = now_ns()) < end; last = now)
        lost += now - last > longest_read_ns ? now - last : 0;
    FACT("lost", lost, last - start);
}

/* Adds to random lines of 1 GiB, of which there are 16 million, for some milliseconds. */
void sweep(char **arguments) {
    uint64_t *arena = (uint64_t *)map(1024 * MIB, MAP_PRIVATE | MAP_POPULATE, -1), state = 1;
    FACT("ready", getpid());
    for (stop_after_ms(atol(arguments[0])); !stop;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        __atomic_fetch_add(&arena[(state >> 40) * 8], 1, __ATOMIC_RELAXED);
    }
}

/* The given number of page faults, each on a line that no other has. */
void fresh_lines(char **arguments) {
    const size_t count = 4096;
    size_t faults = atol(arguments[0]);
    volatile char *pages = map((faults + count) * PAGE, MAP_PRIVATE | MAP_NORESERVE, -1);
    MUST(madvise((void *)pages, (faults + count) * PAGE, MADV_NOHUGEPAGE) == 0);
    for (size_t i = 0; i < faults; i++) {
        pages[i * PAGE + i % 64 * 64] = 1;
        if ((i + 1) % count == 0)
            munmap((void *)(pages + (i + 1 - count) * PAGE), count * PAGE);
    }
}

/* Allocates and frees a block, the given number of times. */
void allocate(char **arguments) {
    uint64_t start = now_ns();
    for (long left = atol(arguments[0]); left > 0; left--) {
        void *volatile block = malloc(100);
        free(block);
    }
    FACT("nanoseconds", now_ns() - start);
}

/* Repeats `round` for some milliseconds, and says how long one took. */
static void time_rounds(void (*round)(void), long milliseconds) {
    FACT("ready", getpid());
    uint64_t start = now_ns(), end = start + milliseconds * 1000000, rounds = 0;
    while (now_ns() < end)
        for (int i = 0; i < 100; i++, rounds++)
            round();
    FACT("nanoseconds", (now_ns() - start) / rounds);
}

static void map_once(void) {
    char *pages = map(16384, MAP_PRIVATE, -1);
    pages[0] = 1;
    munmap(pages, 16384);
}

/* Maps, touches and unmaps, for some milliseconds. */
void mmap_loop(char **arguments) { time_rounds(map_once, atol(arguments[0])); }

static void take_turn(int me) {
    static int turn;
    while (__atomic_load_n(&turn, __ATOMIC_SEQ_CST) != me)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !me, NULL);
    __atomic_store_n(&turn, !me, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
}

static void take_first_turn(void) { take_turn(0); }

static void *take_second_turns(void *unused) {
    for (;;)
        take_turn(1);
}

/* Two threads hand over a turn, on the CPU where the process started, for some milliseconds. */
void futex_loop(char **arguments) {
    cpu_set_t one = {};
    pthread_t thread;
    CPU_SET(sched_getcpu(), &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0 && pthread_create(&thread, NULL, take_second_turns, NULL) == 0);
    time_rounds(take_first_turn, atol(arguments[0]));
}
