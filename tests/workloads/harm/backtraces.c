/* Takes a backtrace in its SIGPROF handler while it allocates, and counts those that do not reach main's caller. */
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

static void *root;
static volatile int all, cut;

static void on_prof(int signal) {
    void *frames[64];
    int count = backtrace(frames, 64);
    all++;
    cut += frames[count - 1] != root;
}

int main(void) {
    void *frames[64];
    root = frames[backtrace(frames, 64) - 1];
    puts("fact ready"), fflush(stdout), getchar();
    signal(SIGPROF, on_prof);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    while (all < 40) {
        void *volatile block = malloc(64);
        free(block);
    }
    printf("cut %d\n", cut);
    return cut != 0;
}
