// Times one of four C loops, at full size or as a twin that runs the same code on data that stays in cache.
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
static uint64_t *words;

static void make_words(size_t bytes) {
    count = bytes / sizeof *words;
    words = malloc(bytes);
    for (size_t i = 0; i < count; i++) words[i] = draw();
}

// Adds up a circular list whose nodes are linked in random order; the twin's list is shorter.
static struct node { struct node *next; uint64_t value, rest[6]; } *cursor;

static void make_list(size_t bytes) {
    count = bytes / sizeof *cursor;
    cursor = malloc(bytes);
    for (size_t i = 0; i < count; i++) {
        struct node *before = &cursor[i ? draw() % i : 0];
        cursor[i] = (struct node){.next = &cursor[i], .value = i};
        cursor[i].next = before->next;
        before->next = &cursor[i];
    }
}

static long list_walk(void) {
    uint64_t sum = 0;
    for (int i = 0; i < 50000; i++, cursor = cursor->next) sum += cursor->value;
    sink = sum;
    return 50000;
}

// Hashes a value for many rounds and lets it choose the next table entry; the twin's table is smaller.
static long hash_then_fetch(void) {
    uint64_t hash = draw();
    for (int i = 0; i < 1500; i++) {
        for (int round = 0; round < 288; round++) hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9u;
        hash += words[hash >> 20 & (count - 1)];
    }
    sink = hash;
    return 1500;
}

// Adds up an array from end to end, four words at a time; the twin's array is shorter.
static long stream_sum(void) {
    uint64_t a = 0, b = 0, c = 0, d = 0;
    for (int block = 0; block < 2048; block++, at = (at + 2048) & (count - 1))
        for (const uint64_t *w = words + at; w < words + at + 2048; w += 4)
            a += w[0], b += w[1], c += w[2], d += w[3];
    sink = a + b + c + d;
    return 2048 * 2048;
}

// Multiplies square matrices tile by tile; the twin's matrices are a single tile.
enum { TILE = 40 };
static double *left, *right, *product;

static void make_matrices(size_t bytes) {
    for (count = TILE; 3 * sizeof *left * (count + TILE) * (count + TILE) <= bytes;) count += TILE;
    size_t cells = count * count;
    left = malloc(3 * cells * sizeof *left), right = left + cells, product = right + cells;
    for (size_t i = 0; i < 3 * cells; i++) left[i] = draw() % 1000 * 0.001;
}

static long tiled_multiply(void) {
    size_t n = count, tiles = n / TILE;
    for (int done = 0; done < 50; done++, at++) {
        size_t k0 = at % tiles * TILE, j0 = at / tiles % tiles * TILE, i0 = at / tiles / tiles % tiles * TILE;
        for (size_t i = i0; i < i0 + TILE; i++)
            for (size_t j = j0; j < j0 + TILE; j++) {
                double sum = product[i * n + j];
                for (size_t k = k0; k < k0 + TILE; k++) sum += left[i * n + k] * right[k * n + j];
                product[i * n + j] = sum;
            }
    }
    return 50 * TILE * TILE;
}

static const struct loop {
    const char *name, *limit;
    size_t full_kib, twin_kib;
    void (*make)(size_t bytes);
    long (*batch)(void); // Returns the number of steps that it took.
} loops[] = {
    {"list-walk", "latency", 131072, 16, make_list, list_walk},
    {"hash-then-fetch", "latency", 262144, 16, make_words, hash_then_fetch},
    {"stream-sum", "bandwidth", 1048576, 16, make_words, stream_sum},
    {"tiled-multiply", "latency", 23438, 38, make_matrices, tiled_multiply},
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
