// Works on a block from `new`, and then on one from a container. `blocks CPU_MILLISECONDS`
#include <atomic>
#include <ctime>
#include <string>
#include <vector>

static void use(std::atomic<long> &word, int milliseconds) {
    for (auto end = std::clock() + milliseconds * (CLOCKS_PER_SEC / 1000); std::clock() < end;)
        for (int i = 0; i < 100000; i++)
            word++;
}

int main(int, char **argv) {
    auto *single = new std::atomic<long>;
    std::vector<std::atomic<long>> many(1000);
    use(*single, std::stoi(argv[1]));
    use(many[700], std::stoi(argv[1]));
}
