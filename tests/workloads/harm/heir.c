/* `heir odd COMMAND...` changes all that a process passes on, and runs the command.
 * `heir list FILE` writes down what it has inherited. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(99)))
#define BIT(signal) (1ul << ((signal) - 1))

static void make_odd(void) {
    /* The C library would leave out 32 and 33, which are its own. */
    uint64_t blocked = BIT(SIGUSR1) | BIT(SIGCHLD) | BIT(SIGTERM) | BIT(32) | BIT(33) | BIT(64);
    for (int signal = 1; signal <= 64; signal++)
        syscall(SYS_rt_sigaction, signal, (uintptr_t[4]){(uintptr_t)SIG_IGN}, NULL, 8);
    MUST(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, 8) == 0);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){300, 900}) == 0);
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 16, 1 << 20}) == 0);
    MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    cpu_set_t one;
    MUST(sched_getaffinity(0, sizeof one, &one) == 0);
    for (int cpu = 0; CPU_COUNT(&one) > 1; cpu++)
        CPU_CLR(cpu, &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0 && setpriority(PRIO_PROCESS, 0, 7) == 0);
    MUST(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}) == 0);
    MUST(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0 && prctl(PR_SET_TIMERSLACK, 12345) == 0);
    MUST(personality(ADDR_NO_RANDOMIZE) >= 0 && setenv("NOT_TEXT", "\xff=\n", 1) == 0);
    MUST(dup2(open("/dev/zero", O_RDONLY), 77) == 77 && close(0) == 0);
    umask(027);
}

static void list(const char *path) {
    char *text, line[512], link[256];
    size_t length;
    FILE *out = open_memstream(&text, &length);
    /* The signal comes when the thread that forked it ends, which must not be soon. */
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    for (int fd = 0; fd < 1024; fd++) {
        sprintf(line, "/proc/self/fd/%d", fd);
        ssize_t end = readlink(line, link, sizeof link - 1);
        if (end > 0)
            link[end] = 0, fprintf(out, "fd %d %s %x\n", fd, strtok(link, "["), fcntl(fd, F_GETFL));
    }
    const char *wanted[] = {"SigIgn", "SigBlk", "Umask", "Cpus_allowed", "Cap", "NoNewPrivs", "THP", "Seccomp", "Uid", "Groups"};
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
            if (strncmp(line, wanted[i], strlen(wanted[i])) == 0)
                fputs(line, out);
    for (FILE *limits = fopen("/proc/self/limits", "r"); fgets(line, sizeof line, limits);)
        fputs(line, out);
    for (char **variable = environ; *variable; variable++)
        fprintf(out, "%s\n", *variable);
    /* By now physaddr has raised its own priority. */
    usleep(100000);
    fprintf(out, "nice %d, policy %d, slack %d, personality %x, group %d, in %s\n", getpriority(PRIO_PROCESS, 0),
            sched_getscheduler(0), prctl(PR_GET_TIMERSLACK), personality(0xffffffff), getpgrp(), getcwd(NULL, 0));
    fclose(out);
    MUST(write(creat(path, 0644), text, length) == (ssize_t)length);
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "list") == 0)
        return list(argv[2]), 0;
    make_odd();
    MUST(execv(argv[2], argv + 2) == 0);
}
