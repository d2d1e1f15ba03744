/* Switches between coroutines from inside the allocator, under a seccomp filter that kills it for any system call
 * newer than it knows. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

static ucontext_t first, second;
static volatile int switches;
static char low_stack[1 << 16];

static void count_turns(void) {
    for (;; swapcontext(&second, &first))
        switches++;
}

static void on_prof(int signal) { swapcontext(&first, &second); }

int main(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}))
        return 1;
    getcontext(&second);
    second.uc_stack = (stack_t){.ss_sp = low_stack, .ss_size = sizeof low_stack};
    sigaddset(&second.uc_sigmask, SIGPROF);
    makecontext(&second, count_turns, 0);
    puts("fact ready"), fflush(stdout), getchar();
    signal(SIGPROF, on_prof);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    while (switches < 20) {
        void *volatile block = calloc(1, 5000);
        free(realloc(block, 9000));
    }
    puts("done");
}
