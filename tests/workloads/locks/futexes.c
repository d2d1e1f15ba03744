// Sleeps with futex_wait on one word, and with futex_waitv on two of which only the second is woken. It times both.
#include <linux/futex.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { FUTEX_WAITV_CALL = 449, FUTEX_WAIT_CALL = 455, PRIVATE_WORD = 2 | FUTEX_PRIVATE_FLAG };

_Alignas(64) uint32_t single = 1, first = 1, second = 1;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *wake(void *unused) {
    for (;; usleep(10000)) {
        syscall(SYS_futex, &single, FUTEX_WAKE_PRIVATE, 1);
        syscall(SYS_futex, &second, FUTEX_WAKE_PRIVATE, 1);
    }
}

int main(void) {
    pthread_t waker;
    pthread_create(&waker, 0, wake, 0);
    long start = now_ns();
    for (int round = 0; round < 20; round++)
        if (syscall(FUTEX_WAIT_CALL, &single, 1, FUTEX_BITSET_MATCH_ANY, PRIVATE_WORD, 0, 0) != 0) return 1;
    long middle = now_ns();
    struct futex_waitv both[] = {{1, (uintptr_t)&first, PRIVATE_WORD}, {1, (uintptr_t)&second, PRIVATE_WORD}};
    for (int round = 0; round < 30; round++)
        if (syscall(FUTEX_WAITV_CALL, both, 2, 0, 0, 0) != 1) return 1;
    printf("fact single %lx\nfact second %lx\n", middle - start, now_ns() - middle);
}
