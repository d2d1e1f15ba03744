/* Workloads whose hot lines are known. */
#include "probe.h"
#include <errno.h>
#include <linux/mempolicy.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* One hot line among 1 GiB. Of each line of that, only the word that its number picks is ever used. */
void needle(char **arguments) {
    const uint64_t lines = 1024 * MIB / 64;
    volatile uint64_t *arena = (uint64_t *)map(lines * 64, MAP_PRIVATE | MAP_POPULATE, -1);
    uint64_t *hot = (uint64_t *)map(PAGE, MAP_PRIVATE | MAP_POPULATE, -1) + 17, state = 1;
    FACT("arena", AT(arena), lines * 64);
    FACT("hot", AT(hot), hold_frame(hot));
    FACT("stop", AT(&stop));
    await_go();
    for (stop_after_ms(atol(arguments[0])); !stop;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        uint64_t line = state >> 40;
        __atomic_fetch_add(hot, arena[line * 8 + line % 7] + 1, __ATOMIC_RELAXED);
    }
}

/* Dependent random reads over 1 GiB. With a second argument, it follows the promote advice. */
void scatter(char **arguments) {
    const uint64_t bytes = 1024 * MIB;
    volatile uint64_t *arena = (uint64_t *)map_aligned(bytes);
    uint64_t state = 1, reads = 0;
    MUST(madvise((void *)arena, bytes, arguments[1] ? MADV_HUGEPAGE : MADV_NOHUGEPAGE) == 0);
    memset((void *)arena, 1, bytes);
    await_go();
    for (stop_after_cpu_ms(atol(arguments[0])); !stop; reads++) {
        uint64_t index = state >> 37;
        state = state * 6364136223846793005 + arena[index];
        /* Otherwise the load overwrites its index, and nothing is left to recompute it from. */
        asm volatile("" : : "r"(index), "r"(state));
    }
    FACT("operations", reads);
}

/* With a second argument, the line is all that is used of a huge page. */
void hot(char **arguments) {
    volatile uint64_t *word = (uint64_t *)map_aligned(huge_bytes()) + 24;
    MUST(!arguments[1] || madvise((void *)(word - 24), huge_bytes(), MADV_HUGEPAGE) == 0);
    *word = 1;
    FACT("hot", AT(word), hold_frame(word));
    FACT("pid", getpid());
    stop_after_cpu_ms(atol(arguments[0]));
    hammer(word);
}

static void say_node(volatile uint64_t *word) {
    int node;
    MUST(syscall(SYS_move_pages, 0, 1, &word, NULL, &node, 0) == 0);
    FACT("node", AT(word), pagemap(word), node);
}

void interleaved(char **arguments) {
    (void)arguments;
    unsigned long both = 3;
    char *pages = map(500 * PAGE, MAP_PRIVATE, -1);
    MUST(syscall(SYS_mbind, pages, 500 * PAGE, MPOL_INTERLEAVE, &both, 64, 0) == 0);
    for (int i = 0; i < 500; i++) {
        pages[i * PAGE] = 1;
        say_node((uint64_t *)(pages + i * PAGE));
    }
}

/* Runs for some milliseconds on node 0, with its line on node 1. With a second argument, the line then
 * migrates home, and it runs for as long again. */
void placed(char **arguments) {
    unsigned long near = 1, far = 2;
    volatile uint64_t *word = (uint64_t *)map(PAGE, MAP_PRIVATE, -1);
    pin(0);
    MUST(syscall(SYS_mbind, word, PAGE, MPOL_BIND, &far, 64, 0) == 0);
    *word = 1;
    for (int phase = 0; phase < (arguments[1] ? 2 : 1); phase++) {
        MUST(phase == 0 || syscall(SYS_migrate_pages, 0, 64, &far, &near) >= 0);
        hold_frame(word);
        say_node(word);
        stop_after_cpu_ms(atol(arguments[0]));
        hammer(word);
        release_frames();
    }
}

/* Each of these may be refused. The test sees that in pagemap. */
static void try_to_move(volatile uint64_t *word, const char *how) {
    int gate[2], node;
    if (strcmp(how, "collapse") == 0) {
        for (int tries = 0; tries < 10 && madvise((void *)word, huge_bytes(), MADV_COLLAPSE) != 0 && errno == EAGAIN; tries++)
            usleep(10000);
        /* Before Linux 6.1, only khugepaged collapses pages. */
        uint64_t frame = pagemap(word);
        if (madvise(NULL, 0, MADV_COLLAPSE) != 0 && madvise((void *)word, huge_bytes(), MADV_HUGEPAGE) == 0)
            for (int tries = 0; tries < 300 && pagemap(word) == frame; tries++)
                usleep(10000);
    } else if (strcmp(how, "migrate") == 0) {
        MUST(syscall(SYS_move_pages, 0, 1, &word, NULL, &node, 0) == 0);
        syscall(SYS_move_pages, 0, 1, &word, &(int){!node}, &node, 0);
    } else if (MUST(pipe(gate) == 0), fork() == 0) {
        close(gate[1]), _exit(read(gate[0], gate, 1));
    }
    *word = 1;
}

/* The hot line gets a new frame in mid-run: by "collapse", by "copy" on write, or by "migrate" to the other
 * of two nodes. The second argument is the milliseconds in each frame. With a third, the frame is held throughout. */
void moving(char **arguments) {
    volatile uint64_t *word = (uint64_t *)map_aligned(huge_bytes());
    *word = 1;
    FACT("before", AT(word), hold_frame(word));
    stop_after_cpu_ms(atol(arguments[1]));
    hammer(word);
    if (!arguments[2])
        release_frames();
    try_to_move(word, arguments[0]);
    FACT("after", AT(word), hold_frame(word));
    stop_after_cpu_ms(atol(arguments[1]));
    hammer(word);
}

/* Until a process has gone, asks to move its mappings that have some name to one node and then the other.
 * Arguments: the pid and the name. Says how many pages it asked for. */
void shuttle(char **arguments) {
    char path[64], text[512];
    uint64_t asked = 0, start, end;
    snprintf(path, sizeof path, "/proc/%s/maps", arguments[0]);
    FILE *maps;
    for (int node = 0, status; (maps = fopen(path, "r")); node = !node) {
        while (fgets(text, sizeof text, maps))
            if (strstr(text, arguments[1]) && sscanf(text, "%lx-%lx", &start, &end) == 2)
                for (; start < end; start += PAGE, asked++)
                    syscall(SYS_move_pages, atoi(arguments[0]), 1, &start, &node, &status, MPOL_MF_MOVE_ALL);
        fclose(maps);
        usleep(100000);
    }
    FACT("asked", asked);
}

/* Reads one cached page of a file, over and over, into one page of its own. */
void reader(char **arguments) {
    char *buffer = map(PAGE, MAP_PRIVATE | MAP_POPULATE, -1);
    int file = fileno(tmpfile());
    MUST(write(file, buffer, PAGE) > 0);
    FACT("buffer", AT(buffer), hold_frame(buffer), PAGE);
    FACT("cache", hold_frame(map(PAGE, MAP_SHARED | MAP_POPULATE, file)));
    for (stop_after_cpu_ms(atol(arguments[0])); !stop;)
        MUST(pread(file, buffer, PAGE, 0) > 0);
}
