// Each request builds a ring of 256 nodes somewhere in 256 MiB, and follows it 4,000 times round. So its data is hot
// only briefly, and hardly any time waits for memory. `requests SECONDS`
#include "../timing.h"

struct node {
    struct node *next;
    char rest[56];
};

NOINLINE struct node *follow(struct node *node) {
    for (int step = 0; step < 256 * 4000; step++)
        node = node->next;
    return node;
}

int main(int argc, char **argv) {
    size_t count = 4 << 20;
    struct node *nodes = memset(aligned_alloc(64, count * sizeof *nodes), 1, count * sizeof *nodes);
    struct node *volatile last;
    uint64_t state = 1;
    RUN(atof(argv[1]), "requests", {
        struct node *ring = nodes + next(&state) % (count - 256);
        for (int at = 0; at < 256; at++)
            ring[at].next = &ring[(at * 37 + 11) % 256];
        last = follow(ring);
    });
}
