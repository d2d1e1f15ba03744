// Loops and containers for which a compiler makes up names of its own.
#include <ctime>
#include <memory>
#include <vector>

struct Shape {
    virtual long area() { return 1; }
};

__attribute__((noinline)) static long total(const std::vector<std::vector<long>> &rows) {
    long sum = 0;
    for (const std::vector<long> &row : rows) sum += row.size();
    return sum;
}

__attribute__((noinline)) static long scan(long (*cells)[1 << 20]) {
    long sum = 0;
    for (long cell : *cells) sum = sum * 3 + cell;
    return sum;
}

int main() {
    std::vector<std::unique_ptr<Shape>> shapes(300000);
    for (auto &shape : shapes) shape = std::make_unique<Shape>();
    long sum = 0;
    while (clock() < 150L * CLOCKS_PER_SEC) {
        std::vector<std::vector<long>> rows;
        for (int row = 0; row < 100000; row++) rows.emplace_back(2, row);
        std::vector<long> cells(1 << 20, sum);
        auto areas = [&]() __attribute__((noinline)) {
            for (auto &shape : shapes) sum += shape->area();
        };
        for (int round = 0; round < 4; round++) areas(), sum += total(rows) + scan((long(*)[1 << 20])cells.data());
    }
    return sum;
}
