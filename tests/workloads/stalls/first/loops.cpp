// Times one of four C++ loops, at full size or as a twin that runs the same code on data that stays in cache.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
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

// Looks up random keys in many ordered maps of 512 entries; the twin has just one such map.
static Batch ordered_maps(bool full) {
    std::vector<std::map<uint64_t, uint64_t>> maps(full ? 4096 : 1);
    for (auto &map : maps)
        while (map.size() < 512) map[draw()] = 1;
    return [maps = std::move(maps)] {
        uint64_t sum = 0;
        for (int i = 0; i < 4000; i++) {
            const auto &map = maps[draw() & (maps.size() - 1)];
            auto found = map.lower_bound(draw());
            if (found != map.end()) sum += found->second;
        }
        sink = sum;
        return 4000;
    };
}

// Counts random keys in a hash table; the twin's table has fewer keys at the same load factor.
static Batch unordered_map(bool full) {
    uint64_t keys = full ? 1 << 17 : 1 << 10;
    std::unordered_map<uint64_t, uint64_t> counts(keys);
    for (uint64_t i = 0; i < keys; i++) counts[mix(i)] = 0;
    return [keys, counts = std::move(counts)]() mutable {
        for (int i = 0; i < 50000; i++) counts[mix(draw() & (keys - 1))]++;
        return 50000;
    };
}

// Fills each row of a table with fresh random numbers and sorts it; the twin's table has one row.
static Batch sort_rows(bool full) {
    std::vector<std::vector<uint32_t>> rows(full ? 4096 : 1, std::vector<uint32_t>(4096, 1));
    return [rows = std::move(rows), at = size_t{0}]() mutable {
        for (int i = 0; i < 6; i++) {
            auto &row = rows[at++ % rows.size()];
            std::generate(row.begin(), row.end(), draw);
            std::sort(row.begin(), row.end());
        }
        return 6 * 4096;
    };
}

// Transposes a matrix without tiles; the twin's rows are as long but overlap, starting one cell apart.
static Batch transpose(bool full) {
    const size_t side = 3000, stride = full ? side : 1;
    std::vector<float> from(side * stride + side, 1), to(from.size(), 2);
    return [stride, from = std::move(from), to = std::move(to), row = size_t{0}]() mutable {
        for (int i = 0; i < 200; i++, row = (row + 1) % side)
            for (size_t column = 0; column < side; column++)
                to[row * stride + column] = from[column * stride + row];
        return 200 * side;
    };
}

static const struct {
    const char *name;
    int kib;
    const char *limit;
    Batch (*make)(bool full);
} loops[] = {
    {"ordered-maps", 131072, "latency", ordered_maps},
    {"unordered-map", 5120, "latency", unordered_map},
    {"sort-rows", 65536, "latency", sort_rows},
    {"transpose", 70312, "latency", transpose},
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
