/* Workloads for the probes, and for a second source beside the timer. */
#include "probe.h"
#include <linux/perf_event.h>
#include <sched.h>

static _Alignas(64) volatile uint64_t line[8];

static void *count(void *word) {
    while (!stop)
#ifdef __aarch64__
        asm volatile(".rept 1500\n str x9, [%0]\n add x9, x9, 1\n .endr" : : "r"(word) : "x9", "memory");
#else
        hammer(word);
#endif
    return NULL;
}

/* A thread for each CPU, at least two and at most eight, counts in its own word of one line. The first runs alone for
 * the milliseconds of the second argument: with them all busy, an emulator takes a minute to decode their code. */
void neighbours(char **arguments) {
    cpu_set_t cpus;
    pthread_t threads[8];
    MUST(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    int length = CPU_COUNT(&cpus) < 2 ? 2 : CPU_COUNT(&cpus) > 8 ? 8 : CPU_COUNT(&cpus);
    FACT("threads", length, AT(line));
    stop_after_cpu_ms(atol(arguments[1]));
    count((void *)line);
    stop_after_ms(atol(arguments[0]));
    for (int i = 1; i < length; i++)
        MUST(pthread_create(&threads[i], NULL, count, (void *)&line[i]) == 0);
    count((void *)line);
    for (int i = 1; i < length; i++)
        pthread_join(threads[i], NULL);
}

static int is_pfn_map(uint64_t address) {
    char text[512];
    uint64_t start, end;
    int is_within = 0;
    for (FILE *maps = fopen("/proc/self/smaps", "r"); fgets(text, sizeof text, maps);)
        if (sscanf(text, "%lx-%lx ", &start, &end) == 2)
            is_within = start <= address && address < end;
        else if (is_within && strncmp(text, "VmFlags:", 8) == 0)
            return strstr(text, " pf ") != NULL;
    return 0;
}

/* Reads a word that is mapped by frame number and one of its own, in turns. Older kernels map their clock's page that way,
 * and newer ones a perf event's buffer. */
void special(char **arguments) {
    char text[512];
    uint64_t start = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); !start && fgets(text, sizeof text, maps);)
        start = strstr(text, "[vvar]") ? strtoul(text, NULL, 16) : 0;
    if (!is_pfn_map(start)) {
        struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .size = sizeof attr, .config = PERF_COUNT_SW_DUMMY};
        start = AT(map(2 * PAGE, MAP_SHARED, syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0)));
    }
    MUST(is_pfn_map(start));
    line[0] = 1;
    FACT("words", start + 128, AT(line));
    for (long turn = 0; turn < atol(arguments[0]) / 100; turn++) {
        stop_after_cpu_ms(100);
        reread(turn % 2 ? line : (uint64_t *)(start + 128));
    }
}

/* Counts in one word, whose page it drops every so often. With a second argument, the first touch is by generated code. */
void refault(char **arguments) {
    static const unsigned char increment_word[] = {0x66, 0xf0, 0xff, 0x07, 0xc3};
    char *page = map(PAGE, MAP_PRIVATE, -1), *code = map(PAGE, MAP_PRIVATE, -1);
    uint64_t faults = 0;
    memset(code, 0xcc, PAGE);
    memcpy(code + 256, increment_word, sizeof increment_word);
    MUST(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
    for (stop_after_cpu_ms(atol(arguments[0])); !stop; faults++) {
        MUST(madvise(page, PAGE, MADV_DONTNEED) == 0);
        if (arguments[1])
            ((void (*)(char *))(code + 256))(page + 64);
        for (int i = 0; i < 20000; i++)
            __atomic_fetch_add((uint64_t *)(page + 72), 1, __ATOMIC_RELAXED);
    }
    FACT("faults", faults, AT(page + 64));
}

static uint64_t secret;

static void *write_secrets(void *word) {
    for (volatile uint64_t value = secret; !stop; value = secret | (uint16_t)(value + 1))
        __atomic_store_n((uint64_t *)word, value, __ATOMIC_SEQ_CST);
    return NULL;
}

/* Two threads keep changing the low bytes of a value that is in their line, their registers and their frames. */
void secrets(char **arguments) {
    pthread_t thread;
    secret = (0xd1ce5ec2e7a5ul ^ getpid()) << 16;
    FACT("secret", secret, AT(line));
    stop_after_ms(atol(arguments[0]));
    MUST(pthread_create(&thread, NULL, write_secrets, (void *)&line[1]) == 0);
    write_secrets((void *)&line[0]);
    pthread_join(thread, NULL);
}
