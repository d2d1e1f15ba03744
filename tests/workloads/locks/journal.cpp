// Threads that sleep on a lock on the heap, and hardly ever run in its code. `journal mutex|shared|semaphore`
#include <mutex>
#include <semaphore.h>
#include <shared_mutex>
#include <string>
#include <thread>
#include <unistd.h>

struct Journal {
    long length;
    std::mutex guard;
    alignas(64) std::shared_mutex pages;
    alignas(64) sem_t slots;
};

__attribute__((noinline)) static void append(Journal *journal, const std::string &kind) {
    if (kind == "mutex") {
        journal->guard.lock();
        usleep(3000);
        journal->guard.unlock();
    } else if (kind == "shared") {
        std::unique_lock<std::shared_mutex> held(journal->pages);
        usleep(3000);
    } else {
        sem_wait(&journal->slots);
        usleep(3000);
        sem_post(&journal->slots);
    }
    usleep(200);
}

int main(int, char **arguments) {
    Journal *journal = new Journal;
    sem_init(&journal->slots, 0, 1);
    std::thread writers[3];
    for (std::thread &writer : writers)
        writer = std::thread([=] {
            for (int round = 0; round < 50; round++) append(journal, arguments[1]);
        });
    for (std::thread &writer : writers) writer.join();
}
