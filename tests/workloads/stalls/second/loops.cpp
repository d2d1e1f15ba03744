// Times one of five C++ loops, at full size or as a twin that runs the same code on data that stays in cache.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <list>
#include <queue>
#include <set>
#include <string>
#include <vector>

// Does about a millisecond of work and returns the number of steps that it took.
using Batch = std::function<long()>;

static volatile uint64_t sink;

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static uint64_t draw() {
    static uint64_t seed;
    return mix(seed += 0x9e3779b97f4a7c15u);
}

static size_t below(size_t limit) { return (draw() >> 32) * limit >> 32; }

// Looks up random names in many ordered sets of 256 strings; the twin has just one such set.
static Batch string_sets(bool full) {
    auto rename = [](std::string &name) {
        uint64_t bits = draw();
        for (size_t i = 9; i < name.size(); i++, bits >>= 4) name[i] = 'a' + (bits & 15);
    };
    std::string name = "customer/aaaaaaaaaaaaaa";
    std::vector<std::set<std::string>> sets(full ? 2048 : 1);
    for (auto &set : sets)
        while (set.size() < 256) rename(name), set.insert(name);
    return [rename, name, sets = std::move(sets)]() mutable {
        uint64_t found = 0;
        for (int i = 0; i < 2000; i++) rename(name), found += sets[below(sets.size())].count(name);
        sink = found;
        return 2000;
    };
}

// Totals one of many linked lists of 512 orders, sorted after they were built; the twin has just one list.
static Batch list_totals(bool full) {
    std::vector<std::list<std::pair<uint64_t, uint64_t>>> lists(full ? 256 : 1);
    for (int i = 0; i < 512; i++)
        for (auto &list : lists) list.emplace_back(draw(), draw() % 100);
    for (auto &list : lists) list.sort();
    return [lists = std::move(lists)] {
        uint64_t total = 0;
        for (int i = 0; i < 200; i++)
            for (auto [price, amount] : lists[below(lists.size())]) total += price * amount;
        sink = total;
        return 200 * 512;
    };
}

// Reschedules the next event in one of many priority queues of 1,023 events; the twin has just one queue.
static Batch event_queues(bool full) {
    using Event = std::pair<uint64_t, uint64_t>;
    std::vector<std::priority_queue<Event, std::vector<Event>, std::greater<>>> queues(full ? 4096 : 1);
    for (auto &queue : queues)
        while (queue.size() < 1023) queue.emplace(std::min(draw(), draw()) >> 44, queue.size());
    return [queues = std::move(queues)]() mutable {
        for (int i = 0; i < 4000; i++) {
            auto &queue = queues[below(queues.size())];
            auto [time, id] = queue.top();
            queue.pop();
            queue.emplace(time + (draw() >> 44), id);
        }
        return 4000;
    };
}

// Keeps the sum of a sliding window of random samples in a deque; the twin's window is half as long.
static Batch deque_window(bool full) {
    return [window = std::deque<uint64_t>(full ? 3072 : 1536), sum = uint64_t{0}]() mutable {
        for (int i = 0; i < 400000; i++) {
            window.push_back(draw() >> 40);
            sum += window.back() - window.front();
            window.pop_front();
        }
        sink = sum;
        return 400000;
    };
}

// Multiplies matrices without tiles; the twin's rows are as long but overlap, starting one cell apart.
static Batch plain_multiply(bool full) {
    const size_t side = 900, stride = full ? side : 1;
    std::vector<double> a(side * stride + side, 0.5), b(a.size(), 0.25), c(a.size(), 1);
    return [stride, a = std::move(a), b = std::move(b), c = std::move(c), row = size_t{0}]() mutable {
        for (size_t column = 0; column < side; column++) {
            double sum = 0;
            for (size_t k = 0; k < side; k++) sum += a[row * stride + k] * b[k * stride + column];
            c[row * stride + column] = sum;
        }
        row = (row + 1) % side;
        return side * side;
    };
}

static const struct {
    const char *name;
    int kib;
    const char *limit;
    Batch (*make)(bool full);
} loops[] = {
    {"string-sets", 57344, "latency", string_sets},
    {"list-totals", 6144, "latency", list_totals},
    {"event-queues", 65536, "latency", event_queues},
    {"deque-window", 24, "latency", deque_window},
    {"plain-multiply", 19005, "latency", plain_multiply},
};

static double seconds_a_step(const Batch &batch, double seconds) {
    auto start = std::chrono::steady_clock::now();
    double steps = 0, elapsed;
    do {
        steps += batch();
        elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    } while (elapsed < seconds);
    return elapsed / steps;
}

int main(int argc, char **argv) {
    std::vector<std::string> args(argv + 1, argv + argc);
    for (const auto &loop : loops) {
        if (args.empty()) std::printf("%s %d %s\n", loop.name, loop.kib, loop.limit);
        if (args.size() != 3 || args[0] != loop.name || (args[1] != "full" && args[1] != "twin")) continue;
        Batch batch = loop.make(args[1] == "full");
        seconds_a_step(batch, 0.1);
        std::puts("fact ready 0");
        std::fflush(stdout);
        double step = seconds_a_step(batch, std::stod(args[2]));
        std::printf("fact picoseconds %lx\n", static_cast<unsigned long>(step * 1e12 + 0.5));
        std::exit(0);
    }
    if (args.empty()) return 0;
    std::fputs("usage: loops [NAME full|twin SECONDS]\n", stderr);
    return 2;
}
