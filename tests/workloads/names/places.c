/* One thread at one kind of C data. `places SCENARIO MILLISECONDS`. With -DLIBRARY it is the library that the rest uses. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#define SEPARATE __attribute__((noinline))

#ifdef LIBRARY
__thread atomic_long exported_calls;
static __thread struct { long depth; atomic_long entries; } trace;

void enter(void) {
    exported_calls++;
    trace.entries++;
}
#else
void enter(void) __attribute__((weak));

struct slot {
    long key;
    union { atomic_long hits; char pad[56]; };
    union { atomic_long bits; double ratio; };
};
struct cell { atomic_int low, high; };
struct grid { long rows; struct cell cells[4]; };

static volatile sig_atomic_t stop;
static void on_alarm(int signal) { stop = signal; }

static SEPARATE void in_unions(struct slot *slot) {
    while (!stop) {
        slot->hits++;
        slot->bits++;
    }
}

/* The optimiser keeps `cell` in no register. */
SEPARATE void by_expression(void *bytes, long index) {
    struct cell *cell = (struct cell *)bytes + index;
    cell->high++;
}

static SEPARATE void on_stack(void) {
    atomic_long first = 0, second = 0;
    asm volatile("" : : "r"(&first), "r"(&second) : "memory");
    while (!stop) {
        first++;
        second++;
    }
}

int main(int argc, char **argv) {
    void *memory = calloc(1, 4096);
    signal(SIGALRM, on_alarm);
    long milliseconds = atol(argv[2]);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}}, NULL);
    if (!strcmp(argv[1], "unions")) in_unions(memory);
    if (!strcmp(argv[1], "stack")) on_stack();
    if (!strcmp(argv[1], "expression")) while (!stop) by_expression(memory, argc);
    if (!strcmp(argv[1], "library")) while (!stop) enter();
}
#endif
