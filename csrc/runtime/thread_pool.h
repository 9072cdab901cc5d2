#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace ferrule {

// Runs numbered tasks on the calling thread and `threads - 1` workers. Each thread walks its own
// contiguous share, which keeps memory streams long, and then steals from the far end of the
// others. A job waits for its tasks and not for threads, so a worker that lost its core delays
// the rest by one task at most.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return int(shares_.size()); }

  // Calls body(task, thread) for every task. One caller at a time; `body` must not throw.
  template <class Body> void run(int tasks, const Body& body) {
    if (tasks == 1) return body(0, 0);
    dispatch(tasks, &body, [](const void* erased, int task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* body, int task, int thread);
  struct alignas(64) Share { std::atomic<uint64_t> next_and_end{0}; };

  void dispatch(int tasks, const void* body, Call call);
  void work(int thread);
  void serve(int thread);
  void announce();
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<uint32_t> job_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace ferrule
