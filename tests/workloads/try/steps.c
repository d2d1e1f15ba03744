/* Multiplies for MILLIONS million steps, or for PERCENT of them if that variable is set. Argument: MILLIONS. */
#include <stdlib.h>

int main(int argc, char **argv) {
    const char *percent = getenv("PERCENT");
    long steps = atol(argv[1]) * 10000 * (percent ? atof(percent) : 100);
    unsigned long state = 1;
    for (long step = 0; step < steps; step++) {
        state = state * 6364136223846793005 + 1;
        asm volatile("" : "+r"(state));
    }
}
