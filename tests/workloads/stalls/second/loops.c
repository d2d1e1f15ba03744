// Times one of five C loops, at full size or as a twin that runs the same code on data that stays in cache.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static volatile uint64_t sink;
static uint64_t seed = 88172645463325252u;

static uint64_t draw(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static size_t count, at;

// Looks up a random word in one of many tries and hashes the result to pick the next; the twin has one trie.
enum { DEPTH = 4, TRIE_NODES = 1 + 4 + 16 + 64 + 256 };
static struct trie { struct trie *child[4]; uint64_t value; } *nodes;

static void make_tries(size_t bytes) {
    count = bytes / (TRIE_NODES * sizeof *nodes);
    nodes = calloc(count * TRIE_NODES, sizeof *nodes);
    for (size_t i = 0; i < TRIE_NODES; i++)
        for (size_t t = 0; t < count; t++) {
            struct trie *node = &nodes[i * count + t];
            node->value = draw();
            if (i) nodes[(i - 1) / 4 * count + t].child[(i - 1) % 4] = node;
        }
}

static long trie_then_hash(void) {
    uint64_t hash = 0;
    for (int i = 0; i < 2000; i++) {
        hash ^= draw();
        const struct trie *node = &nodes[(hash >> 32) * count >> 32];
        for (int level = 0; level < DEPTH; level++) node = node->child[hash >> 2 * level & 3];
        hash += node->value;
        for (int round = 0; round < 160; round++) hash = (hash ^ hash >> 31) * 0x94d049bb133111ebu;
    }
    sink = hash;
    return 2000;
}

// Stores one array plus a multiple of a second in a third, block by block; the twin's arrays are one block.
enum { BLOCK = 1024 };
static double *cells;

static void make_cells(size_t bytes) {
    count = bytes / sizeof *cells;
    cells = malloc(bytes);
    for (size_t i = 0; i < count; i++) cells[i] = 1 + draw() % 1000 * 0.001;
}

static void triad(double *restrict a, const double *restrict b, const double *restrict c) {
    for (int i = 0; i < BLOCK; i += 4) {
        a[i] = b[i] + 3 * c[i], a[i + 1] = b[i + 1] + 3 * c[i + 1];
        a[i + 2] = b[i + 2] + 3 * c[i + 2], a[i + 3] = b[i + 3] + 3 * c[i + 3];
    }
}

static long stream_triad(void) {
    size_t length = count / 3;
    for (int n = 0; n < 1000; n++, at = (at + BLOCK) % length)
        triad(cells + at, cells + length + at, cells + 2 * length + at);
    return 1000 * BLOCK;
}

// Multiplies a sparse matrix of 16 entries a row by a vector; the twin's matrix and vector are smaller.
static struct row { uint32_t column[16]; float weight[16]; } *rows;
static double *result;

static void make_sparse(size_t bytes) {
    count = bytes / (sizeof *rows + 2 * sizeof *cells);
    rows = malloc(count * sizeof *rows);
    make_cells(count * sizeof *cells);
    result = malloc(count * sizeof *result);
    for (size_t r = 0; r < count; r++) {
        result[r] = 1;
        for (int i = 0; i < 16; i++) rows[r].column[i] = draw() % count, rows[r].weight[i] = 0.0625f;
    }
}

static long sparse_multiply(void) {
    for (int n = 0; n < 20000; n++, at = (at + 1) & (count - 1)) {
        double sum = 0;
        for (int i = 0; i < 16; i++) sum += rows[at].weight[i] * cells[rows[at].column[i]];
        result[at] = sum;
    }
    return 20000;
}

// Relaxes a grid that is stored as tiles, with 24 sweeps of a stencil on each; the twin's grid is one tile.
enum { SIDE = 64 };

static long tiled_stencil(void) {
    for (int n = 0; n < 4; n++, at = (at + SIDE * SIDE) % count) {
        double (*tile)[SIDE] = (void *)(cells + at);
        for (int sweep = 0; sweep < 24; sweep++)
            for (int y = 1; y < SIDE - 1; y++)
                for (int x = 1; x < SIDE - 1; x++)
                    tile[y][x] = 0.25 * (tile[y - 1][x] + tile[y + 1][x] + tile[y][x + 1] + tile[y][x - 1]);
    }
    return 4 * 24;
}

// Fills the edit-distance table of two fresh random strings; the twin's table has half as many rows.
enum { WIDTH = 128 };
static uint16_t (*table)[WIDTH];

static void make_table(size_t bytes) {
    count = bytes / sizeof *table;
    table = calloc(count + 1, sizeof *table);
    for (int x = 0; x < WIDTH; x++) table[0][x] = x;
}

static long edit_distance(void) {
    char word[WIDTH];
    for (int n = 0; n < 40; n++) {
        for (int x = 0; x < WIDTH; x++) word[x] = draw() & 3;
        for (size_t y = 1; y <= count; y++) {
            char letter = draw() & 3;
            table[y][0] = y;
            for (int x = 1; x < WIDTH; x++) {
                int change = table[y - 1][x - 1] + (word[x] != letter);
                int gap = 1 + (table[y - 1][x] < table[y][x - 1] ? table[y - 1][x] : table[y][x - 1]);
                table[y][x] = change < gap ? change : gap;
            }
        }
        sink = table[count][WIDTH - 1];
    }
    return 40 * count;
}

static const struct loop {
    const char *name, *limit;
    size_t full_kib, twin_kib;
    void (*make)(size_t bytes);
    long (*batch)(void); // Returns the number of steps that it took.
} loops[] = {
    {"trie-then-hash", "latency", 262144, 14, make_tries, trie_then_hash},
    {"stream-triad", "bandwidth", 786432, 24, make_cells, stream_triad},
    {"sparse-multiply", "latency", 147456, 36, make_sparse, sparse_multiply},
    {"tiled-stencil", "latency", 131072, 32, make_cells, tiled_stencil},
    {"edit-distance", "latency", 32, 16, make_table, edit_distance},
};

static double seconds_a_step(const struct loop *loop, double seconds) {
    double start = now(), elapsed, steps = 0;
    do steps += loop->batch();
    while ((elapsed = now() - start) < seconds);
    return elapsed / steps;
}

int main(int argc, char **argv) {
    for (const struct loop *loop = loops; loop < loops + sizeof loops / sizeof *loops; loop++) {
        if (argc == 1) printf("%s %zu %s\n", loop->name, loop->full_kib, loop->limit);
        if (argc != 4 || strcmp(argv[1], loop->name)) continue;
        if (strcmp(argv[2], "full") && strcmp(argv[2], "twin")) break;
        loop->make((strcmp(argv[2], "full") ? loop->twin_kib : loop->full_kib) * 1024);
        seconds_a_step(loop, 0.1);
        puts("fact ready 0");
        fflush(stdout);
        printf("fact picoseconds %lx\n", (unsigned long)(seconds_a_step(loop, atof(argv[3])) * 1e12 + 0.5));
        return 0;
    }
    if (argc == 1) return 0;
    fputs("usage: loops [NAME full|twin SECONDS]\n", stderr);
    return 2;
}
