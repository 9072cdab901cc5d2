#include "thread_pool.h"

#include <chrono>
#include <stdexcept>

namespace ferrule {
namespace {

// Long enough to bridge the gap between two steps, short enough that an idle server sleeps.
constexpr auto kSpinTime = std::chrono::microseconds(1000);

void relax(int spins) {
  if (spins > 256) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Returns a task, or -1. A claim succeeds only while its job is live, however late the thread is.
int claim(std::atomic<uint64_t>& share, bool from_front) {
  uint64_t seen = share.load(std::memory_order_relaxed);
  while (true) {
    const uint32_t next = uint32_t(seen >> 32), end = uint32_t(seen);
    if (next >= end) return -1;
    if (share.compare_exchange_weak(seen, from_front ? seen + (uint64_t(1) << 32) : seen - 1, std::memory_order_acquire))
      return int(from_front ? next : end - 1);
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads > 0 ? threads : throw std::invalid_argument("no threads")) {
  try {
    for (int thread = 1; thread < threads; thread++) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  announce();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::announce() {
  job_++;
  if (sleepers_ == 0) return;
  std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void ThreadPool::dispatch(int tasks, const void* body, Call call) {
  body_ = body;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int thread = 0; thread < threads(); thread++) {
    const uint64_t next = uint64_t(tasks) * thread / threads(), end = uint64_t(tasks) * (thread + 1) / threads();
    shares_[thread].next_and_end.store(next << 32 | end, std::memory_order_release);
  }
  announce();
  work(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; spins++) relax(spins);
}

void ThreadPool::work(int thread) {
  int finished = 0;
  for (int distance = 0; distance < threads(); distance++) {
    auto& share = shares_[(thread + distance) % threads()].next_and_end;
    for (int task; (task = claim(share, distance == 0)) >= 0; finished++) call_(body_, task, thread);
  }
  if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0; !stopping_; work(thread)) {
    const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; job_ == seen; spins++) {
      relax(spins);
      if (spins < 256 || std::chrono::steady_clock::now() < bedtime) continue;
      std::unique_lock lock(mutex_);
      sleepers_++;
      wake_.wait(lock, [&] { return job_ != seen; });
      sleepers_--;
    }
    seen = job_;
  }
}

}  // namespace ferrule
