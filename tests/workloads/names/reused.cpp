// Jobs of two classes get the same heap address in turn, and are reached through a void pointer. `reused MILLISECONDS`
#include <atomic>
#include <chrono>
#include <string>

struct Job { virtual ~Job() = default; };
struct Upload : Job { std::atomic<long> sent{0}; };
struct Download : Job { std::atomic<long> received{0}; };

[[gnu::noipa]] void upload(void *job) {
    for (int i = 0; i < 20000; i++)
        static_cast<Upload *>(job)->sent++;
}

[[gnu::noipa]] void download(void *job) {
    for (int i = 0; i < 20000; i++)
        static_cast<Download *>(job)->received += 2;
}

using Clock = std::chrono::steady_clock;

[[gnu::noipa]] void run(Job *job, void (*step)(void *), int milliseconds) {
    for (auto end = Clock::now() + std::chrono::milliseconds(milliseconds); Clock::now() < end;)
        step(job);
    delete job;
}

int main(int, char **argv) {
    // Each job is shorter than a window, so a window has samples of both.
    for (int left = std::stoi(argv[1]); left > 0; left -= 68) {
        run(new Upload, upload, 17);
        run(new Download, download, 51);
    }
}
