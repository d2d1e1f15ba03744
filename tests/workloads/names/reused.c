// A heap block is first a `struct session`, is freed, and is then a plain buffer that other code counts in.
// `reused MILLISECONDS`
#include <stdlib.h>
#include <time.h>

struct session {
    long id, hits, spare[6];
};

__attribute__((noipa)) void visit(struct session *session) {
    for (int i = 0; i < 20000; i++)
        __atomic_fetch_add(&session->hits, 1, __ATOMIC_SEQ_CST);
}

__attribute__((noipa)) void scribble(void *buffer, size_t at) {
    for (int i = 0; i < 20000; i++)
        __atomic_fetch_xor((long *)((char *)buffer + at), i, __ATOMIC_SEQ_CST);
}

int main(int argc, char **argv) {
    clock_t half = atol(argv[1]) * (CLOCKS_PER_SEC / 1000) / 2;
    struct session *session = malloc(sizeof *session);
    while (clock() < half)
        visit(session);
    free(session);
    void *buffer = malloc(sizeof *session);
    while (clock() < 2 * half)
        scribble(buffer, 8);
}
