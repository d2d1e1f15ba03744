/* Loops that live in the kernel, as servers do. Arguments: "mmap" or "futex", and milliseconds.
 * mmap: map, touch and unmap. futex: two threads on one CPU hand over a turn. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int turn;

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void take_turn(int me) {
    while (__atomic_load_n(&turn, __ATOMIC_SEQ_CST) != me)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !me, NULL);
    __atomic_store_n(&turn, !me, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
}

static void *partner(void *unused) {
    for (;;)
        take_turn(1);
}

static void map_once(void) {
    char *pages = mmap(NULL, 16384, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages[0] = 1;
    munmap(pages, 16384);
}

int main(int argc, char **argv) {
    int is_futex = strcmp(argv[1], "futex") == 0;
    if (is_futex) {
        cpu_set_t one = {};
        pthread_t thread;
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_create(&thread, NULL, partner, NULL);
    }
    puts("fact ready"), fflush(stdout);
    long start = now_ns(), rounds = 0;
    while (now_ns() - start < atol(argv[2]) * 1000000)
        for (int i = 0; i < 100; i++, rounds++)
            is_futex ? take_turn(0) : map_once();
    printf("fact nanoseconds %lx\n", (now_ns() - start) / rounds);
}
