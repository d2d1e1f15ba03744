// A function that aligns its stack as vector code does, under callers that keep no frame pointer.
#include <alloca.h>
#include <time.h>

static long total;

__attribute__((noipa)) static void keep(void *bytes) {}

__attribute__((noipa)) static void aligned(int bytes) {
    _Alignas(256) char vector[256];
    keep(vector);
    keep(alloca(bytes));
    for (int i = 0; i < 100000; i++) __atomic_fetch_add(&total, 1, __ATOMIC_SEQ_CST);
}

__attribute__((noipa)) static void middle(void) {
    aligned(64);
    keep(0);
}

// Each depth leaves another gap below the alignment.
__attribute__((noipa)) static void outer(int depth) {
    depth > 0 ? outer(depth - 1) : middle();
    keep(0);
}

int main(void) {
    for (int round = 0; clock() < 150L * CLOCKS_PER_SEC; round++) outer(round % 8);
}
