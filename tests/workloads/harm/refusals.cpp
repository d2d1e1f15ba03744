// A server that refuses oversized requests by catching std::bad_alloc. Its handler for exhausted memory throws that
// from inside the allocator.
#include <cstdio>
#include <new>
#include <string>

int main(int argc, char **) {
    int refused = 0;
    std::puts("fact ready"), std::fflush(stdout), std::getchar();
    for (int request = 0; request < 30; request++)
        try {
            if (request == 15)
                std::set_new_handler([] { throw std::bad_alloc(); });
            std::string body;
            body.reserve((size_t(1) << 50) + argc);
            std::puts(body.data());
        } catch (const std::bad_alloc &) {
            refused++;
        }
    std::printf("refused %d\n", refused);
}
