/* Expects to be started with SIGPIPE ignored, as systemd starts every service, and handles EPIPE itself. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    int ends[2];
    puts("fact ready"), fflush(stdout), getchar();
    if (pipe(ends))
        return 1;
    close(ends[0]);
    if (write(ends[1], "x", 1) < 0)
        puts("peer left");
}
