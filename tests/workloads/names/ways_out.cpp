// Blocks of many sizes from each of the allocator's functions, which leave by different returns and tail calls.
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <malloc.h>
#include <new>

[[gnu::noinline]] static void use(void *block) {
    auto *word = static_cast<std::atomic<long> *>(block);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
        for (int i = 0; i < 20000; i++)
            ++*word;
}

int main() {
    void *volatile nothing = nullptr, *aligned;
    use(malloc(24));
    use(malloc(1 << 20));
    use(calloc(3, 8 * 2));
    use(calloc(50, 100));
    use(realloc(nothing, 72));
    use(realloc(malloc(8), 300000));
    use(aligned_alloc(64, 640));
    use(memalign(4096, 100));
    use(posix_memalign(&aligned, 256, 700) == 0 ? aligned : nullptr);
    use(operator new(88));
    use(operator new[](400000, std::nothrow));
    use(operator new(384, std::align_val_t(128)));
}
