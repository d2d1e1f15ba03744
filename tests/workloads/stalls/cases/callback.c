// Walks a shuffled list of 256 MiB, and calls a function between the load of each pointer and its use. So no sample
// has the address of the load that waits. It runs for two minutes.
#include "../timing.h"
#include <unistd.h>

struct node {
    struct node *next;
    char rest[56];
};

static void nothing(void) {}
static void (*volatile on_node)(void) = nothing;

NOINLINE void walk(struct node *node) {
    for (;;) {
        node = *(struct node *volatile *)&node->next;
        on_node();
    }
}

int main(void) {
    size_t count = 4 << 20;
    struct node *nodes = malloc(count * sizeof *nodes);
    for (size_t at = 0; at < count; at++)
        nodes[at].next = &nodes[(at * 0x5851f42d + 0x14057b7f) % count];
    alarm(120);
    fputs("ready\n", stderr);
    walk(nodes);
}
