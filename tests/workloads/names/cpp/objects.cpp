// Two threads at one kind of C++ data. `objects SCENARIO MILLISECONDS`
#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "channel.h"

struct Schema { int columns = 3; };
struct Index {
    std::mutex lock;
    std::map<int, long> by_key;
    std::list<long> order;
    std::vector<long> weights;
};

static std::atomic<bool> stop;
static std::shared_ptr<Schema> current = std::make_shared<Schema>();

[[gnu::noinline]] int columns_of(const std::shared_ptr<Schema> &schema) {
    std::shared_ptr<Schema> copy = schema;
    asm volatile("" : : "r"(copy.get()) : "memory");
    return copy->columns;
}

[[gnu::noinline]] void post(Channel *channel) { channel->posted++; }

[[gnu::noinline]] long total_of(Index *index) {
    long total = 0;
    for (long value : index->order)
        total += value;
    for (long weight : index->weights)
        total ^= weight;
    return total;
}

[[gnu::noinline]] void lock_of(Index *index) { std::lock_guard guard(index->lock); }

int main(int, char **argv) {
    std::string scenario = argv[1];
    Channel *channel = open_channel();
    auto *index = new Index{{}, {}, std::list<long>(300), std::vector<long>(8000)};
    auto work = [&] {
        if (scenario == "shared_ptr") while (!stop) columns_of(current);
        if (scenario == "other_unit") while (!stop) post(channel);
        if (scenario == "mutex") while (!stop) lock_of(index);
        if (scenario == "containers") while (!stop) asm volatile("" : : "r"(total_of(index)) : "memory");
    };
    std::thread first(work), second(work);
    std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(argv[2])));
    stop = true;
    first.join();
    second.join();
}
