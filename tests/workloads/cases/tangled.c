// Two causes in one place. `tangled line|struct MILLISECONDS`
//   line    Two threads take a lock, and each counts in a word of its own beside it.
//   struct  Two loops share two lines of one struct falsely, one each.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

_Alignas(128) struct desk {
    atomic_int lock;
    atomic_long sent, received;
} desk;

_Alignas(128) struct totals {
    atomic_long reads, writes;
    char name[240];
    atomic_long hits, misses;
} totals;

__attribute__((noipa)) static void count_calls(atomic_long *own) {
    for (int i = 0; i < 1000; i++)
        ++*own;
}

__attribute__((noipa)) static void count_results(atomic_long *own) {
    for (int i = 0; i < 1000; i++)
        *own += 2;
}

static pthread_barrier_t phase;

static void *on_struct(void *second) {
    for (;;) {
        for (int i = 0; i < 1000; i++)
            count_calls(second ? &totals.writes : &totals.reads);
        pthread_barrier_wait(&phase);
        for (int i = 0; i < 1000; i++)
            count_results(second ? &totals.misses : &totals.hits);
        pthread_barrier_wait(&phase);
    }
}

static void *on_line(void *second) {
    for (;;) {
        while (atomic_exchange(&desk.lock, 1)) {}
        atomic_exchange(&desk.lock, 0);
        for (int i = 0; i < 3; i++)
            second ? desk.received++ : desk.sent++;
    }
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&phase, 0, 2);
    for (long i = 0; i < 2; i++)
        pthread_create(&thread, 0, argv[1][0] == 'l' ? on_line : on_struct, (void *)i);
    usleep(atol(argv[2]) * 1000);
}
