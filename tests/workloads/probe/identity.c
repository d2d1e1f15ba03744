/* Memory that is one line under two names, and memory that is two lines under one. */
#include "probe.h"
#include <sched.h>
#include <sys/stat.h>
#include <time.h>

static _Alignas(64) volatile uint64_t line[8];

static void hammer_for(long milliseconds, volatile void *word) {
    stop_after_cpu_ms(milliseconds);
    hammer(word);
}

static int create(const char *folder, const char *name) {
    int file = openat(open(folder, O_PATH), name, O_RDWR | O_CREAT, 0600);
    MUST(file >= 0 && ftruncate(file, PAGE) == 0);
    return file;
}

/* A child writes the first word through `written`, while its parent uses the second through `other`. */
static void use_from_both_sides(volatile uint64_t *written, volatile uint64_t *other, int only_reads, long milliseconds) {
    written[0] = 1;
    FACT("frame", hold_frame(written));
    int is_child = fork() == 0;
    stop_after_ms(milliseconds);
    if (is_child || !only_reads)
        hammer(is_child ? written : other + 1);
    else
        reread(other + 1);
    if (!is_child)
        wait(NULL);
}

/* One process writes a file, and another reads it through a private mapping: `read-only` or `writable`.
 * The last argument of this and the next is milliseconds. */
void private_reader(char **arguments) {
    int file = create(arguments[0], "file"), access = PROT_READ | (strcmp(arguments[1], "writable") ? 0 : PROT_WRITE);
    use_from_both_sides((uint64_t *)map(PAGE, MAP_SHARED, file), mmap(NULL, PAGE, access, MAP_PRIVATE, file, 0), 1, atol(arguments[2]));
}

/* Two folders hold one file. */
void two_paths(char **arguments) {
    char *first = map(PAGE, MAP_SHARED, create(arguments[0], "file"));
    use_from_both_sides((uint64_t *)first, (uint64_t *)map(PAGE, MAP_SHARED, create(arguments[1], "file")), 0, atol(arguments[2]));
}

static int hammer_in_child(void *word) {
    hammer(word);
    return 0;
}

/* Two processes with one address space write neighbouring words for some milliseconds. With a second argument, they take turns on one CPU. */
void one_space(char **arguments) {
    if (arguments[1])
        pin(0);
    stop_after_ms(atol(arguments[0]));
    int child = clone(hammer_in_child, map(MIB, MAP_PRIVATE, -1) + MIB, CLONE_VM | SIGCHLD, (void *)line);
    FACT("line", AT(line));
    hammer(line + 1);
    MUST(waitpid(child, NULL, 0) == child);
}

/* Parent and child read a line. Then the child writes it, and so gets a copy. */
void uncopied(char **arguments) {
    volatile uint64_t *word = (uint64_t *)map(PAGE, MAP_PRIVATE, -1);
    *word = 1;
    FACT("line", AT(word));
    int reading[2];
    MUST(pipe(reading) == 0);
    int is_child = fork() == 0;
    stop_after_cpu_ms(600);
    reread(word);
    close(reading[1]);
    /* Reads that the parent made after the copy would be of a line that it has to itself. */
    MUST(read(reading[0], &(char){0}, 1) == 0);
    if (is_child)
        hammer_for(200, word);
    else
        wait(NULL);
}

static ino_t inode_of(int file) {
    struct stat status;
    MUST(fstat(file, &status) == 0);
    return status.st_ino;
}

/* Replaces `first` by `second`, with the same inode if the file system allows. ext4 gives out its lowest free inode, so
 * spare files use up the lower ones. With no journal, it holds a freed inode back once the next second has begun. */
static int replace(const char *folder, ino_t inode) {
    int at = open(folder, O_PATH);
    struct timespec now;
    while (clock_gettime(CLOCK_REALTIME, &now) == 0 && (now.tv_nsec < 20000000 || now.tv_nsec > 700000000))
        usleep(10000);
    MUST(unlinkat(at, "first", 0) == 0);
    for (int spares = 0;; spares++) {
        char name[32];
        int file = create(folder, "second");
        if (inode_of(file) >= inode || spares == 500)
            return file;
        snprintf(name, sizeof name, "spare-%d-%d", getpid(), spares);
        MUST(renameat(at, "second", at, name) == 0 && close(file) == 0);
    }
}

/* Writes a file, deletes it, and writes the next word of another. With a second argument, waits in between. */
void replaced_file(char **arguments) {
    ino_t inode = 0;
    for (int turn = 0; turn < 2; turn++) {
        int file = turn ? replace(arguments[0], inode) : create(arguments[0], "first");
        uint64_t *words = (uint64_t *)map(PAGE, MAP_SHARED, file);
        inode = inode_of(file);
        FACT("inode", inode);
        if (turn == 0 && arguments[1])
            await_go();
        hammer_for(200, words + turn);
        MUST(munmap(words, PAGE) == 0 && close(file) == 0);
    }
    MUST(unlinkat(open(arguments[0], O_PATH), "second", 0) == 0);
}

/* Writes word 0 before and after its mapping grows and changes its protection. Then the address is mapped anew for
 * word 1 after `munmap`, for word 2 by MAP_FIXED, for word 3 by `mremap`, and for word 4 after `mremap` took it away. */
void mapped_again(char **arguments) {
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    uint64_t *words = (uint64_t *)map(2 * PAGE, MAP_PRIVATE, -1);
    char *next = (char *)words + PAGE, *elsewhere = map(PAGE, MAP_PRIVATE, -1);
    FACT("line", AT(words));
    hammer_for(300, words);
    MUST(munmap(next, PAGE) == 0 && mmap(next, PAGE, access, flags | MAP_FIXED, -1, 0) == next);
    MUST(mprotect(words, PAGE, PROT_READ) == 0 && mprotect(words, PAGE, access) == 0);
    hammer_for(300, words);
    MUST(munmap(words, PAGE) == 0 && mmap(words, PAGE, access, flags | MAP_FIXED_NOREPLACE, -1, 0) == words);
    hammer_for(300, words + 1);
    MUST(mmap(words, PAGE, access, flags | MAP_FIXED, -1, 0) == words);
    hammer_for(300, words + 2);
    MUST(mremap(elsewhere, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, words) == words);
    hammer_for(300, words + 3);
    MUST(mremap(words, PAGE, 3 * PAGE, MREMAP_MAYMOVE) != words);
    MUST(mmap(words, PAGE, access, flags | MAP_FIXED_NOREPLACE, -1, 0) == words);
    hammer_for(300, words + 4);
}

/* Two files are moved in turn to one address, where each has its own word written. */
void moved_files(char **arguments) {
    int files[] = {create(arguments[0], "0"), create(arguments[0], "1")};
    uint64_t *words = (uint64_t *)map(PAGE, MAP_PRIVATE, -1);
    FACT("line", AT(words));
    for (int turn = 0; turn < 8; turn++) {
        char *mapped = map(PAGE, MAP_SHARED, files[turn % 2]);
        MUST(munmap(words, PAGE) == 0 && mremap(mapped, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, words) == words);
        hammer_for(150, words + turn % 2);
    }
}

/* The kernel does not merge mappings that differ in MAP_NORESERVE. */
static uint64_t *map_apart(long index) { return (uint64_t *)map(PAGE, MAP_PRIVATE | (index % 2 ? MAP_NORESERVE : 0), -1); }

static void *rest(void *nothing) { return nothing; }

/* On the word, a burst of `mappings` or `threads` with a file mapped at its end. On the next, writes the file. */
void burst(char **arguments) {
    await_go();
    for (long i = 0; i < 6000; i++) {
        pthread_t thread;
        if (strcmp(arguments[1], "mappings") == 0)
            map_apart(i);
        else
            MUST(pthread_create(&thread, NULL, rest, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    uint64_t *words = (uint64_t *)map(PAGE, MAP_SHARED, create(arguments[0], "file"));
    FACT("line", AT(words));
    await_go();
    hammer_for(500, words);
}

/* Some processes each make some mappings, and add to random lines of them for some milliseconds. */
void many_mappings(char **arguments) {
    long count = atol(arguments[1]);
    for (long others = atol(arguments[0]) - 1; others > 0 && fork() != 0; others--) {}
    uint64_t **pages = calloc(count, sizeof *pages), state = getpid();
    for (long i = 0; i < count; i++)
        *(pages[i] = map_apart(i)) = 1;
    for (stop_after_ms(atol(arguments[2])); !stop;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        __atomic_fetch_add(&pages[(state >> 40) % count][(state >> 34) % 64 * 8], 1, __ATOMIC_RELAXED);
    }
    while (wait(NULL) > 0) {}
}

static void *count_briefly(void *word) {
    for (int i = 0; i < 4000; i++)
        __atomic_fetch_add((uint64_t *)word, 1, __ATOMIC_RELAXED);
    return NULL;
}

/* For some milliseconds, starts threads that each count a little in one line. */
void brief_threads(char **arguments) {
    for (stop_after_ms(atol(arguments[0])); !stop;) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            MUST(pthread_create(&threads[i], NULL, count_briefly, (void *)&line[i]) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    }
}
