/* Two threads add to neighbouring counters for a fixed amount of work. Each argument but `plain` misleads a run on one CPU:
 *   pool     starts one thread for each CPU that it may use, up to two
 *   pinned   gives each thread a CPU of its own, from those that its parent may use
 *   pause    has the second thread do little, and then spin until the first is done
 *   turns    has both wait for each other, by spinning, after every few thousand additions */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { BATCHES = 20000, BATCH = 4000 };

static struct { _Alignas(128) atomic_long each[2]; } counts;
static struct { _Alignas(128) atomic_long batches; } done[2];
static _Alignas(128) const char *mode;

static void pin(long id) {
    cpu_set_t cpus, one;
    int cpu = -1;
    sched_getaffinity(getppid(), sizeof cpus, &cpus);
    for (long left = id; left >= 0 && cpu < CPU_SETSIZE;)
        cpu++, left -= CPU_ISSET(cpu, &cpus);
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *work(void *number) {
    long id = (long)number, is_early = id && !strcmp(mode, "pause"), takes_turns = !strcmp(mode, "turns");
    long batches = strcmp(mode, "pause") ? BATCHES : is_early ? BATCHES / 2 : BATCHES * 4;
    if (!strcmp(mode, "pinned"))
        pin(id);
    for (long batch = 1; batch <= batches; batch++) {
        for (int i = 0; i < BATCH; i++)
            counts.each[id]++;
        done[id].batches = batch;
        while (takes_turns && done[!id].batches < batch) {}
    }
    while (is_early && done[0].batches < BATCHES * 4)
#ifdef __x86_64__
        asm volatile("pause");
#else
        asm volatile("isb");
#endif
    return NULL;
}

int main(int argc, char **argv) {
    cpu_set_t cpus;
    pthread_t threads[2];
    mode = argv[1];
    sched_getaffinity(0, sizeof cpus, &cpus);
    long count = !strcmp(mode, "pool") && CPU_COUNT(&cpus) < 2 ? 1 : 2;
    for (long id = 0; id < count; id++)
        pthread_create(&threads[id], NULL, work, (void *)id);
    for (long id = 0; id < count; id++)
        pthread_join(threads[id], NULL);
}
