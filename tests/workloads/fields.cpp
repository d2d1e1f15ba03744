// Falsely shared members of a class on the heap, behind a base class and a smart pointer.
#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

namespace server {
struct Named {
    long id = 0;
};

class alignas(64) Queue : Named {
  public:
    void push() { pushed_.fetch_add(1); }
    void pop() { popped_.fetch_add(1); }

  private:
    std::atomic<long> pushed_{0}, popped_{0};
};
} // namespace server

alignas(64) static std::atomic<bool> stop;

int main() {
    auto queue = std::make_shared<server::Queue>();
    std::thread producer([queue] { while (!stop) queue->push(); });
    std::thread consumer([queue] { while (!stop) queue->pop(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(1200));
    stop = true;
    producer.join();
    consumer.join();
}
