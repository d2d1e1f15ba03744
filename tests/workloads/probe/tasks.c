/* Workloads of several threads or processes. */
#include "probe.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/shm.h>

static void bump_for(long milliseconds, int cpu, uint64_t *word) {
    pin(cpu);
    FACT("bumper", getpid(), AT(word));
    for (stop_after_cpu_ms(milliseconds); !stop;)
        __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
}

/* A System V segment, attached twice. Arguments: the distance between the two counters, and milliseconds. */
void segment(char **arguments) {
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    char *first = shmat(id, NULL, 0), *second = shmat(id, NULL, 0);
    MUST(first != (void *)-1 && second != (void *)-1 && shmctl(id, IPC_RMID, NULL) == 0);
    int is_child = fork() == 0;
    bump_for(atol(arguments[1]), is_child, (uint64_t *)(is_child ? second + 0x100 + atoi(arguments[0]) : first + 0x100));
    wait(NULL);
}

struct ring {
    uint64_t head, tail;
};

/* One end of a ring in a file. Arguments: the path, 0 or 1, and milliseconds. */
void file_pair(char **arguments) {
    int fd = open(arguments[0], O_RDWR | O_CREAT, 0666), is_consumer = atoi(arguments[1]);
    MUST(ftruncate(fd, PAGE) == 0);
    struct ring *ring = (struct ring *)map(PAGE, MAP_SHARED, fd);
    pin(is_consumer);
    FACT("ready", getpid());
    stop_after_ms(atol(arguments[2]));
    while (!stop && is_consumer)
        __atomic_fetch_add(&ring->tail, 1, __ATOMIC_RELAXED);
    while (!stop)
        __atomic_fetch_add(&ring->head, 1, __ATOMIC_RELAXED);
}

volatile uint64_t watched[2] __attribute__((aligned(64)));
static pthread_barrier_t gate;

static void *write_some(void *count) {
    pthread_barrier_wait(&gate);
    for (uint64_t i = 0; i < AT(count); i++)
        watched[1] = watched[0] = watched[1] + i;
    return NULL;
}

/* `watched[1]` is written, and read, 1,000 times by a thread that exists already and 234 times by a later one. */
void writes(char **arguments) {
    (void)arguments;
    pthread_t early, late;
    watched[0] = 0;
    pthread_barrier_init(&gate, NULL, 2);
    pthread_create(&early, NULL, write_some, (void *)1000);
    await_go();
    pthread_create(&late, NULL, write_some, (void *)234);
    pthread_join(early, NULL);
    pthread_join(late, NULL);
}

static void work(long milliseconds) {
    uint64_t word;
    FACT("worker", getpid());
    stop_after_cpu_ms(milliseconds);
    hammer(&word);
    _exit(0);
}

/* Three workers that exist already, one of them a grandchild, and one that starts later. */
void family(char **arguments) {
    int go[2];
    char letter;
    MUST(pipe(go) == 0);
    for (int i = 0; i < 2; i++)
        if (fork() == 0) {
            close(go[1]);
            MUST(i == 0 || fork() >= 0);
            MUST(read(go[0], &letter, 1) == 0);
            work(atol(arguments[0]));
        }
    usleep(100000);
    await_go();
    close(go[1]);
    if (fork() == 0)
        work(atol(arguments[0]));
    stop_after_cpu_ms(atol(arguments[0]));
    hammer((uint64_t *)map(PAGE, MAP_PRIVATE, -1));
    while (wait(NULL) > 0) {}
}

/* Two processes share a line falsely in the file of the first argument, under the names of the next two. */
void named(char **arguments) {
    int is_child = fork() == 0;
    prctl(PR_SET_NAME, arguments[1 + is_child]);
    file_pair((char *[]){arguments[0], is_child ? "1" : "0", arguments[3]});
    wait(NULL);
}

static void *touch_and_wait(void *unused) {
    pthread_barrier_wait(&gate);
    return unused;
}

/* "exec", "threads" or "maps", for some milliseconds. */
void churn(char **arguments) {
    static pthread_t threads[5000];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    int files[] = {memfd_create("even", 0), memfd_create("odd", 0)};
    MUST(ftruncate(files[0], PAGE) == 0 && ftruncate(files[1], PAGE) == 0);
    stop_after_ms(atol(arguments[1]));
    for (int round = 0; !stop; round++) {
        if (strcmp(arguments[0], "exec") == 0) {
            if (fork() == 0)
                execl("/proc/self/exe", "probe", "hot", "2", NULL);
            wait(NULL);
        } else if (strcmp(arguments[0], "threads") == 0) {
            pthread_barrier_init(&gate, NULL, 5001);
            for (int i = 0; i < 5000; i++)
                MUST(pthread_create(&threads[i], &small, touch_and_wait, NULL) == 0);
            pthread_barrier_wait(&gate);
            for (int i = 0; i < 5000; i++)
                pthread_join(threads[i], NULL);
        } else {
            /* The two files take turns at one address, and each is touched at an offset of its own. */
            volatile char *page = map(PAGE, MAP_SHARED, files[round % 2]);
            page[round % 2 * 64] = 1;
            munmap((void *)page, PAGE);
            usleep(50);
        }
    }
}

static pid_t fork_as(pid_t pid) {
    struct clone_args wanted = {.exit_signal = SIGCHLD, .set_tid = pid ? AT(&pid) : 0, .set_tid_size = pid != 0};
    pid_t child = syscall(SYS_clone3, &wanted, sizeof wanted);
    MUST(child >= 0);
    return child;
}

/* Four processes hold one pid in turn. Each uses a file of its own name, at one address.
 * A fifth, the bystander, does nothing and outlives them. */
void reuse(char **arguments) {
    static const char *names[] = {"first", "second", "third", "fourth"};
    int go[2], end[2];
    char letter, *page = map(PAGE, MAP_PRIVATE, -1);
    MUST(pipe(go) == 0 && pipe(end) == 0);
    pid_t pid = 0, bystander = fork();
    if (bystander == 0)
        close(go[1]), close(end[1]), _exit(read(end[0], &letter, 1));
    for (int turn = 0; turn < 4; turn++) {
        if ((pid = fork_as(pid)) == 0) {
            close(go[1]);
            int file = memfd_create(names[turn], 0);
            MUST(read(go[0], &letter, 1) == 0 && prctl(PR_SET_NAME, names[turn]) == 0 && ftruncate(file, PAGE) == 0);
            MUST(mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == page);
            stop_after_cpu_ms(atol(arguments[0]));
            hammer((uint64_t *)page);
            _exit(0);
        }
        if (turn == 0) {
            FACT("pids", pid, bystander);
            await_go();
            close(go[1]);
        }
        MUST(waitpid(pid, NULL, 0) == pid);
    }
    close(end[1]);
    wait(NULL);
}

/* Runs the arguments under a seccomp filter that refuses the bpf system call. */
void deny_bpf(char **arguments) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_bpf, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) == 0);
    MUST(execv(arguments[0], arguments) == 0);
}

/* When told to, it moves to the second CPU, and works on memory that it maps there. */
void late_on_second_cpu(char **arguments)
{
    pin(0);
    await_go();
    pin(1);
    uint64_t *word = (uint64_t *)map(PAGE, MAP_PRIVATE | MAP_POPULATE, -1);
    FACT("hot", AT(word), hold_frame(word));
    stop_after_cpu_ms(atol(arguments[0]));
    hammer(word);
}

/* Runs a command as root with only the capabilities in a mask, as a container does. */
void with_capabilities(char **arguments)
{
    uint64_t kept = strtoul(arguments[0], NULL, 16);
    for (int capability = 0; capability < 64; capability++)
        if (!(kept >> capability & 1))
            prctl(PR_CAPBSET_DROP, capability);
    MUST(execv(arguments[1], arguments + 1) == 0);
}

/* Works on one CPU until the other's timer has stopped, then there in another word. Says how long each had. */
void hopping(char **arguments)
{
    static _Alignas(64) volatile uint64_t words[16];
    for (int hop = 0; hop < 2; hop++) {
        struct timespec start, end;
        pin(hop);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
        stop_after_cpu_ms(atol(arguments[hop]));
        hammer(&words[hop * 8]);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
        FACT("worked", AT(&words[hop * 8]), (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
    }
}
