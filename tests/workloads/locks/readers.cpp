// Two threads read under a std::shared_mutex. With `write`, they also write. `readers read|write MILLISECONDS`
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <thread>

struct Router {
    alignas(128) std::shared_mutex guard;
    alignas(128) volatile int port;
} router;

int main(int, char **argv) {
    for (int i = 0; i < 2; i++)
        std::thread([writes = argv[1][0] == 'w'] {
            for (unsigned round = 0;; round++) {
                if (writes && round % 8 == 0) {
                    std::unique_lock held(router.guard);
                    router.port = round;
                }
                std::shared_lock held(router.guard);
                (void)router.port;
            }
        }).detach();
    std::this_thread::sleep_for(std::chrono::milliseconds(std::atoi(argv[2])));
    std::_Exit(0);
}
