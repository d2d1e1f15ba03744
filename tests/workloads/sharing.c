/* The accuracy suite in C: `sharing SCENARIO MILLISECONDS|ROUNDSx`. -DPADDED gives each positive's twin. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef PADDED
#define APART __attribute__((aligned(128)))
#else
#define APART
#endif
#define LINE __attribute__((aligned(128)))
#define ADD(place) __atomic_fetch_add(&(place), 1, __ATOMIC_RELAXED)
/* Repeats its statement until the end of the run, and returns how often. */
#define REPEAT(...) long rounds = 0; for (long last = stop.round; !stop.now && rounds != last; rounds++) { __VA_ARGS__; } return rounds

static struct { volatile int now; long round; } LINE stop = {.round = -1};

struct pair { volatile long left APART, right APART; } LINE;
struct slot { volatile long count; } APART;
struct node { struct node *next APART; volatile long visits APART; } LINE;
struct locks { pthread_mutex_t first APART, second APART; long under_first LINE, under_second LINE; };
struct guarded { pthread_mutex_t lock; long total, calls; } LINE;
struct sums { long x, y, xx, xy; } APART;
struct stripe { volatile int held, uses; } APART;
struct queue { volatile long head APART, tail APART; long items[1 << 14] LINE; } LINE;

static struct pair global_pair, *pair, *pairs;
static struct slot slots[200] LINE, *objects[2];
static struct node *ring;
static struct locks *locks;
static struct guarded guarded = {PTHREAD_MUTEX_INITIALIZER};
static struct sums *sums;
static struct { char first[24] APART, second[24] APART; } LINE *buffers;
static struct { volatile long last_user APART, limit APART; } LINE settings = {.limit = 3};
static struct { volatile int held, limit; long total; } LINE spinning = {.limit = 3}, accounts[1024];
static struct stripe stripes[8] LINE;
static struct queue queue;
static struct pair *between_processes;
static pthread_rwlock_t readers LINE = PTHREAD_RWLOCK_INITIALIZER;
static struct { volatile long next_task; } LINE pool;
static __thread volatile long own_counter;
static volatile long table[8] LINE, buckets[2048] LINE, turn LINE;

static void pin_to_first_cpu(void) {
    cpu_set_t one;
    int cpu = 0;
    sched_getaffinity(0, sizeof one, &one);
    while (!CPU_ISSET(cpu, &one))
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void bump_own(struct pair *both, long id, int times) {
    for (int i = 0; i < times; i++)
        id ? ADD(both->right) : ADD(both->left);
}

static void acquire(volatile int *held) { while (__atomic_exchange_n(held, 1, __ATOMIC_ACQUIRE) && !stop.now) {} }
static void release(volatile int *held) { __atomic_store_n(held, 0, __ATOMIC_RELEASE); }

/* Positives. */
static long atomics(long id) { struct pair *both = pair; REPEAT(id ? ADD(both->right) : ADD(both->left)); }
static long increments(long id) { REPEAT(id ? global_pair.right++ : global_pair.left++); }
static long plain_stores(long id) { volatile long *own = id ? &pair->right : &pair->left; REPEAT(*own = rounds); }
static long reader_beside_writer(long id) { struct pair *both = pair; REPEAT(id ? both->right : ADD(both->left)); }
static long heap_neighbours(long id) { struct slot *own = objects[id]; REPEAT(ADD(own->count)); }
static long pointer_chase(long id) {
    struct node *volatile *at = &ring[0].next;
    REPEAT(if (id) at = &(*at)->next; else ADD(ring[rounds % 4].visits));
}
static long copies(long id) {
    char source[24] = {0};
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    REPEAT(copy(id ? buffers->second : buffers->first, source, sizeof source));
}
static long neighbouring_locks(long id) {
    struct locks *both = locks;
    if (id) {
        REPEAT(pthread_mutex_lock(&both->second); both->under_second++; pthread_mutex_unlock(&both->second));
    }
    REPEAT(pthread_mutex_lock(&both->first); both->under_first++; pthread_mutex_unlock(&both->first));
}
static long regression(long id) {
    volatile struct sums *own = &sums[id];
    REPEAT(own->x += rounds; own->y += 3; own->xx += rounds * rounds; own->xy += 3 * rounds);
}
static long many_objects(long id) {
    unsigned pick = id;
    REPEAT(pick = pick * 1664525 + 1013904223; bump_own(&pairs[pick >> 26], id, 1));
}
static long many_threads(long id) { REPEAT(ADD(slots[id % 8].count)); }
static long shards(long id) { return many_threads(id); }
static long thread_pool(long id) {
    REPEAT(struct slot *task = &slots[ADD(pool.next_task) % 8]; for (int i = 0; i < 1000; i++) ADD(task->count));
}
static long lock_stripes(long id) {
    unsigned pick = id;
    REPEAT(pick = pick * 1664525 + 1013904223; struct stripe *stripe = &stripes[pick >> 29];
           acquire(&stripe->held); stripe->uses++; release(&stripe->held));
}
/* Each side looks at the other's index only when its copy says that the queue is full or empty. */
static long queue_ends(long id) {
    enum { ITEMS = sizeof queue.items / sizeof *queue.items };
    long other = 0, own = 0, sum = 0;
    while (!stop.now && own != stop.round)
        if (id ? own == other : own - other == ITEMS) {
            other = id ? queue.tail : queue.head;
        } else if (id) {
            sum += queue.items[own % ITEMS];
            __atomic_store_n(&queue.head, ++own, __ATOMIC_SEQ_CST);
        } else {
            queue.items[own % ITEMS] = own;
            __atomic_store_n(&queue.tail, ++own, __ATOMIC_SEQ_CST);
        }
    return own + (sum == 1);
}
/* Each side reads both indices for every item, and the producer is the slower. */
static long ring_buffer(long id) {
    enum { ITEMS = sizeof queue.items / sizeof *queue.items };
    long made = 0, sum = 0;
    while (!stop.now) {
        long head = queue.head, tail = queue.tail;
        if (id && head != tail) {
            sum += queue.items[head % ITEMS];
            __atomic_store_n(&queue.head, head + 1, __ATOMIC_SEQ_CST);
        } else if (!id && tail - head < ITEMS) {
            for (volatile int step = 0; step < 200; step++) {}
            queue.items[tail % ITEMS] = made++;
            __atomic_store_n(&queue.tail, tail + 1, __ATOMIC_SEQ_CST);
        }
    }
    return made + (sum == 1);
}
static long follower(long id) { REPEAT(if (id) ADD(pair->right); else if (ADD(pair->left) % 8 == 0) own_counter = pair->right); }
static long unchanged_stores(long id) { volatile long *own = id ? &pair->right : &pair->left; REPEAT(__atomic_store_n(own, 1, __ATOMIC_SEQ_CST)); }
static long setting_beside_store(long id) {
    unsigned long hash = 1;
    REPEAT(for (int i = 0; i < 16; i++) hash = hash * 31 + settings.limit; settings.last_user = id; asm volatile("" : : "r"(hash)));
}
/* Sampled with --no-inherit, so that the child is no target. */
static long outside_writer(long id) { REPEAT(id ? ADD(between_processes->right) : ADD(between_processes->left)); }

/* Negatives. */
static long spin_lock(long id) { REPEAT(acquire(&spinning.held); spinning.total += spinning.limit; release(&spinning.held)); }
static long ticket_lock(long id) {
    static struct { _Alignas(128) volatile long next, serving, total; } booth;
    REPEAT(long own = ADD(booth.next); while (booth.serving != own && !stop.now) {} booth.total += id; booth.serving = own + 1);
}
/* The last field is only read, right after the same thread has fetched the line to write the others. */
static long one_record(long id) {
    static struct { _Alignas(128) volatile long count, sum, most; } record;
    REPEAT(ADD(record.count); ADD(record.sum); if (record.most > rounds) break);
}
static long locked_objects(long id) {
    unsigned pick = id;
    REPEAT(pick = pick * 1664525 + 1013904223; acquire(&accounts[pick >> 22].held);
           accounts[pick >> 22].total += accounts[pick >> 22].limit; release(&accounts[pick >> 22].held));
}
static long read_lock(long id) { REPEAT(pthread_rwlock_rdlock(&readers); pthread_rwlock_unlock(&readers)); }
static long whole_line(long id) { volatile int words = 8; REPEAT(for (int i = 0, end = words; i < end; i++) ADD(table[i])); }
static long by_the_clock(long id, long turn_us) { REPEAT(if (now_us() / turn_us % 2 == id) bump_own(pair, id, 50)); }
static long turns_200us(long id) { return by_the_clock(id, 200); }
static long turns_1ms(long id) { return by_the_clock(id, 1000); }
static long one_counter(long id) { REPEAT(ADD(pair->left)); }
static long one_lock(long id) { REPEAT(pthread_mutex_lock(&guarded.lock); guarded.total += id; guarded.calls++; pthread_mutex_unlock(&guarded.lock)); }
static long histogram(long id) { unsigned pick = id; REPEAT(pick = pick * 1664525 + 1013904223; ADD(buckets[pick >> 21])); }
static long read_only(long id) { REPEAT(table[(rounds + id) % 8]); }
static long both_fields(long id) { REPEAT(ADD(pair->left); ADD(pair->right)); }
static long one_cpu(long id) { pin_to_first_cpu(); return atomics(id); }
static long phases(long id) { REPEAT(if (now_us() / 250000 % 2 == id) bump_own(pair, id, 1000); else usleep(1000)); }
static long turns(long id) {
    REPEAT(if (turn == id) { for (long until = now_us() + 1000; now_us() < until;) bump_own(pair, id, 200); turn = !id; });
}
static long thread_locals(long id) { REPEAT(own_counter++); }
static long fork_private(long id) { return atomics(id); }
static long recycled_frames(long id) {
    REPEAT(struct pair *fresh = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
           bump_own(fresh, id, 20000); munmap(fresh, 4096));
}
static long many_threads_one_counter(long id) { return one_counter(id); }
static long many_threads_padded(long id) { REPEAT(ADD(pairs[id].left)); }

#define ENTRY(name, threads) {#name, name, threads}
static const struct scenario { const char *name; long (*run)(long); int threads; } scenarios[] = {
    ENTRY(atomics, 2), ENTRY(increments, 2), ENTRY(plain_stores, 2), ENTRY(reader_beside_writer, 2), ENTRY(heap_neighbours, 2),
    ENTRY(pointer_chase, 2), ENTRY(copies, 2), ENTRY(neighbouring_locks, 2), ENTRY(regression, 2), ENTRY(many_objects, 2),
    ENTRY(many_threads, 200), ENTRY(one_counter, 2), ENTRY(one_lock, 2), ENTRY(read_only, 2), ENTRY(both_fields, 2),
    ENTRY(histogram, 2), ENTRY(one_cpu, 2), ENTRY(phases, 2), ENTRY(turns, 2), ENTRY(thread_locals, 2), ENTRY(fork_private, 1),
    ENTRY(recycled_frames, 2), ENTRY(many_threads_one_counter, 200), ENTRY(many_threads_padded, 200),
    ENTRY(shards, 24), ENTRY(thread_pool, 4), ENTRY(lock_stripes, 2), ENTRY(queue_ends, 2), ENTRY(unchanged_stores, 2),
    ENTRY(setting_beside_store, 2), ENTRY(outside_writer, 1), ENTRY(spin_lock, 2), ENTRY(locked_objects, 2), ENTRY(read_lock, 2),
    ENTRY(whole_line, 2), ENTRY(turns_200us, 2), ENTRY(turns_1ms, 2), ENTRY(ticket_lock, 2), ENTRY(one_record, 6),
    ENTRY(ring_buffer, 2), ENTRY(follower, 2),
}, *chosen;
static pthread_barrier_t start;

static void *work(void *id) {
    pthread_barrier_wait(&start);
    return (void *)chosen->run((long)id);
}

static void *zeroed(size_t bytes) { return memset(aligned_alloc(128, bytes), 0, bytes); }

int main(int argc, char **argv) {
    pair = zeroed(sizeof *pair), pairs = zeroed(200 * sizeof *pairs), ring = zeroed(4 * sizeof *ring);
    locks = zeroed(sizeof *locks), sums = zeroed(2 * sizeof *sums), buffers = zeroed(sizeof *buffers);
    between_processes = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 4; i++)
        ring[i].next = &ring[(i + 1) % 4];
    /* Two small blocks that malloc puts on one line, if their size lets it. */
    do
        objects[0] = objects[1], objects[1] = malloc(sizeof(struct slot) + 8 * (sizeof(struct slot) > 8));
    while (!objects[0] || (sizeof(struct slot) == 8 && (long)objects[0] / 64 != (long)objects[1] / 64));
    for (chosen = scenarios; strcmp(chosen->name, argv[1]) != 0;)
        if (++chosen == scenarios + sizeof scenarios / sizeof *scenarios)
            return 2;
    if (strchr(argv[2], 'x'))
        stop.round = atol(argv[2]);
    long first_id = chosen->threads == 1 && fork() == 0, total = 0;
    pthread_t threads[200];
    pthread_barrier_init(&start, NULL, chosen->threads + 1);
    for (long i = 0; i < chosen->threads; i++)
        pthread_create(&threads[i], NULL, work, (void *)(first_id + i));
    long until = now_us() + atol(argv[2]) * 1000;
    pthread_barrier_wait(&start);
    if (stop.round < 0) {
        usleep(until > now_us() ? until - now_us() : 0);
        stop.now = 1;
    }
    for (int i = 0; i < chosen->threads; i++) {
        void *rounds;
        pthread_join(threads[i], &rounds);
        total += (long)rounds;
    }
    wait(NULL);
    printf("fact operations %lx\n", total);
}
