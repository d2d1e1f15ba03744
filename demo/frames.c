/* Renders frames, and adds up the brightness of every second one. -DREUSE and -DBY_ROW each mend one of its two faults. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WIDTH = 4096, HEIGHT = 2304, FRAMES = 40 };

__attribute__((noinline)) static void render(unsigned *pixels, unsigned frame) {
    for (unsigned at = 0; at < WIDTH * HEIGHT; at++)
        pixels[at] = at ^ frame;
}

__attribute__((noinline)) static unsigned long brightness(const unsigned *pixels, int width, int height) {
    unsigned long sum = 0;
#ifdef BY_ROW
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
#else
    for (int x = 0; x < width; x++)
        for (int y = 0; y < height; y++)
#endif
            sum += pixels[y * width + x] & 255;
    return sum;
}

__attribute__((noinline)) static unsigned long show(unsigned frame) {
#ifdef REUSE
    static unsigned pixels[WIDTH * HEIGHT];
#else
    unsigned *pixels = malloc(WIDTH * HEIGHT * sizeof *pixels);
#endif
    render(pixels, frame);
    unsigned long sum = frame % 2 ? 0 : brightness(pixels, WIDTH, HEIGHT);
#ifndef REUSE
    free(pixels);
#endif
    return sum;
}

int main(void) {
    unsigned long sum = 0;
    for (unsigned frame = 0; frame < FRAMES; frame++)
        sum += show(frame);
    printf("%d frames in %.2f s, with a brightness of %lu\n", FRAMES, (double)clock() / CLOCKS_PER_SEC, sum);
}
