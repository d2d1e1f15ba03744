/* Changes that happen while the kernel is skipping a hook of our parent's, because another task was preempted inside it. */
#include "probe.h"
#include <sched.h>
#include <sys/prctl.h>

static int programs[64], program_count;

static void find_programs(void) {
    char path[64], text[1024];
    for (int fd = 0; fd < 256 && program_count < 64; fd++) {
        sprintf(path, "/proc/%d/fdinfo/%d", getppid(), fd);
        int info = open(path, O_RDONLY);
        ssize_t length = read(info, text, sizeof text - 1);
        if (length > 0 && (text[length] = 0, strstr(text, "recursion_misses:") && strstr(text, "prog_type:\t17")))
            programs[program_count++] = info;
        else
            close(info);
    }
}

static uint64_t misses(void) {
    char text[1024] = "";
    uint64_t sum = 0;
    for (int i = 0; i < program_count; i++) {
        MUST(pread(programs[i], text, sizeof text - 1, 0) > 0);
        sum += strtoul(strchr(strstr(text, "recursion_misses:"), '\t'), NULL, 10);
    }
    return sum;
}

/* Runs `change` on one CPU, at a moment when another process is stuck there in the hook that `event` passes. */
static void while_hook_is_skipped(void (*event)(void), void (*change)(void)) {
    find_programs();
    pin(1);
    pid_t stuck = fork();
    if (stuck == 0)
        for (prctl(PR_SET_PDEATHSIG, SIGKILL);; sched_yield())
            event();
    MUST(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){1}) == 0);
    uint64_t before, tries = 0;
    do {
        MUST(++tries < 100000);
        usleep(2000 + tries % 97);
        before = misses();
        event();
    } while (misses() == before);
    before = misses();
    change();
    FACT("skipped", misses() - before, tries);
    MUST(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) == 0 && kill(stuck, SIGKILL) == 0);
}

static int end_thread(void *unused) { return 0; }

static void start_thread(void) {
    static _Alignas(16) char stacks[64][1024];
    static unsigned turn;
    clone(end_thread, stacks[turn++ % 64] + 1024, CLONE_VM | CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES | CLONE_FS, NULL);
}

static long milliseconds;
static pid_t child;

static void fork_worker(void) {
    static uint64_t word;
    if ((child = fork()) == 0) {
        FACT("child", getpid());
        stop_after_cpu_ms(milliseconds);
        hammer(&word);
        _exit(0);
    }
}

void unseen_fork(char **arguments) {
    milliseconds = atol(arguments[0]);
    while_hook_is_skipped(start_thread, fork_worker);
    MUST(waitpid(child, NULL, 0) == child);
}

static char *files[2];

static void unmap_nothing(void) {
    for (int i = 0; i < 20; i++)
        munmap(NULL, 0);
}

static void move_file(void) { MUST(mremap(files[1], PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, files[0]) == files[0]); }

/* Uses the first word of the first file, and then at the same address the second word of the second. */
void unseen_move(char **arguments) {
    for (int i = 0; i < 2; i++) {
        int file = open(arguments[1 + i], O_RDWR | O_CREAT, 0600);
        MUST(ftruncate(file, PAGE) == 0);
        files[i] = map(PAGE, MAP_SHARED, file);
    }
    FACT("line", AT(files[0]));
    stop_after_cpu_ms(atol(arguments[0]));
    hammer((uint64_t *)files[0]);
    while_hook_is_skipped(unmap_nothing, move_file);
    stop_after_cpu_ms(atol(arguments[0]));
    hammer((uint64_t *)files[0] + 1);
}
