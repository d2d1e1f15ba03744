/* Offers a profiler addresses that it must not read. Hardware watchpoints count the reads that happen anyway. */
#include "probe.h"
#include <linux/futex.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <setjmp.h>
#include <sys/uio.h>
#include <time.h>

struct watch {
    int events[64], count;
};

/* The kernel's accesses, on every CPU and for any task. */
static struct watch watch(uint64_t address) {
    struct watch all = {.count = sysconf(_SC_NPROCESSORS_ONLN)};
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof attr, .bp_type = HW_BREAKPOINT_RW,
                                   .bp_addr = address, .bp_len = 8, .exclude_user = 1};
    all.count = all.count < 64 ? all.count : 64;
    for (int cpu = 0; cpu < all.count; cpu++)
        MUST((all.events[cpu] = syscall(SYS_perf_event_open, &attr, -1, cpu, -1, 0)) >= 0);
    return all;
}

static uint64_t end_watch(struct watch all) {
    uint64_t hits = 0, some;
    for (int cpu = 0; cpu < all.count; cpu++) {
        MUST(read(all.events[cpu], &some, 8) == 8 && close(all.events[cpu]) == 0);
        hits += some;
    }
    return hits;
}

static long cpu_ms(void) { return clock() / (CLOCKS_PER_SEC / 1000); }

/* Spins with `value` in the stack pointer and in the other registers. It takes no signal, since it has no stack. */
static void spin_holding(uint64_t value, long milliseconds) {
    static uint64_t saved[2];
    for (long end = cpu_ms() + milliseconds; cpu_ms() < end;)
#ifdef __aarch64__
        asm volatile("mov x9, sp\n stp x9, x29, [%1]\n mov sp, %0\n"
                     ".irp n,0,1,2,3,4,5,6,7,8,10,11,12,29,30\n mov x\\n, %0\n .endr\n"
                     "mov x9, #0x100000\n 1: subs x9, x9, #1\n b.ne 1b\n"
                     "ldp x9, x29, [%1]\n mov sp, x9"
                     : : "r"(value), "r"(saved)
                     : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x30", "cc", "memory");
#else
        asm volatile("mov %%rsp, %0\n mov %%rbp, %1\n"
                     ".irp r,rsp,rbp,rbx,rdx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n mov %%rax, %%\\r\n .endr\n"
                     "mov $0x100000, %%ecx\n 1: dec %%ecx\n jnz 1b\n"
                     "mov %0, %%rsp\n mov %1, %%rbp"
                     : "=m"(saved[0]), "=m"(saved[1]) : "a"(value)
                     : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "cc");
#endif
}

static sigjmp_buf escape;
static long escape_ms;

static void on_fault(int signal) {
    if (cpu_ms() >= escape_ms)
        siglongjmp(escape, signal);
}

/* Each return from the handler goes to `address` again, so an interrupt can find it in the instruction pointer. */
static void jump_to(uint64_t address, long milliseconds) {
    escape_ms = cpu_ms() + milliseconds;
    signal(SIGSEGV, on_fault);
    if (sigsetjmp(escape, 1) == 0)
        ((void (*)(void))address)();
}

/* Arguments: the direct map's base, and milliseconds for each phase. The bait is the kernel's address for a page of ours. */
void kernel_bait(char **arguments) {
    char *page = map(PAGE, MAP_PRIVATE, -1);
    uint64_t copy;
    page[0] = 1;
    uint64_t bait = strtoul(arguments[0], NULL, 16) + hold_frame(page + 1024);
    struct watch all = watch(bait);
    MUST(pread(open("/proc/self/mem", O_RDONLY), &copy, 8, AT(page + 1024)) == 8);
    uint64_t on_purpose = end_watch(all);
    /* That read was a true access to the bait, which a profiler may sample and probe. So it must start only now. */
    await_go();
    all = watch(bait);
    spin_holding(bait, atol(arguments[1]));
    jump_to(bait, atol(arguments[1]));
    syscall(SYS_futex, bait, FUTEX_WAIT_PRIVATE, 0, NULL);
    FACT("bait", bait, on_purpose, end_watch(all));
}

/* Arguments: the direct map's base, milliseconds, and a file of persistent memory. That is first the stack, then hot data,
 * and then what replaces hot data. */
void dax_bait(char **arguments) {
    int file = open(arguments[2], O_RDWR | O_CREAT, 0600), ends[2];
    uint64_t copy;
    MUST(ftruncate(file, PAGE) == 0 && pipe(ends) == 0);
    uint64_t *word = (uint64_t *)(map(PAGE, MAP_SHARED, file) + 1024);
    *word = 1;
    uint64_t phys = pagemap(word), alias = strtoul(arguments[0], NULL, 16) + phys;
    struct watch direct = watch(alias), mapped = watch(AT(word));
    MUST(pread(file, &copy, 8, 1024) == 8 && write(ends[1], word, 8) == 8);
    FACT("on_purpose", end_watch(direct), end_watch(mapped));
    direct = watch(alias), mapped = watch(AT(word));
    spin_holding(AT(word), atol(arguments[1]));
    uint64_t as_stack = end_watch(mapped);
    struct watch neighbour = watch(alias ^ 256), mapped_neighbour = watch(AT(word) ^ 256);
    stop_after_cpu_ms(atol(arguments[1]));
    hammer(word);
    uint64_t as_data = end_watch(direct) + end_watch(neighbour) + end_watch(mapped_neighbour);

    /* An address that was RAM when it was sampled has the file by the time of its revisit. */
    char *old = map(PAGE, MAP_PRIVATE, -1), *new = map(PAGE, MAP_PRIVATE, -1);
    mapped_neighbour = watch(AT(old + 1024) ^ 256);
    stop_after_cpu_ms(atol(arguments[1]));
    hammer((uint64_t *)(old + 1024));
    FACT("in_ram", end_watch(mapped_neighbour));
    MUST(mmap(old, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == old && ((volatile char *)old)[0] == 0);
    direct = watch(alias), mapped = watch(AT(old + 1024));
    stop_after_cpu_ms(atol(arguments[1]));
    hammer((uint64_t *)new);
    FACT("bait", phys, as_stack, as_data, end_watch(direct) + end_watch(mapped));
}
