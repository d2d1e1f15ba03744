// A game search probes a 1 GiB table of positions at random. Arguments: slow|fixed.
// The cause is TLB misses on the table. The change is madvise(MADV_HUGEPAGE) on it, and the fixed run must not be told
// so again.
#include "../stalls/timing.h"
enum { ROUNDS = 4500000 };
static volatile uint64_t sink;
struct cluster {
    uint16_t check[4];
    int16_t score[4];
    uint32_t move[4];
};
NOINLINE uint64_t visit(struct cluster *c, uint64_t h) {
    for (int i = 0; i < 4; i++)
        if (c->check[i] == (uint16_t)h)
            return c->score[i];
    int i = h >> 62;
    uint64_t old = c->move[i];
    c->check[i] = h;
    c->score[i] = h >> 20;
    c->move[i] = h >> 8;
    return old;
}
int main(int argc, char **argv) {
    size_t size = 1ul << 30;
    struct cluster *table = aligned_alloc(2 << 20, size);
    uint64_t h = 3;
    if (FIXED)
        madvise(table, size, MADV_HUGEPAGE);
    memset(table, 1, size);
    double a = now();
    for (long i = 0; i < ROUNDS; i++) {
        next(&h);
        h += visit(&table[(h >> 16) % (size / sizeof *table)], h);
    }
    printf("TIME %.6f\n", now() - a);
    sink = h;
}
