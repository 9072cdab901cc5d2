#pragma once

#include <string>
#include <vector>

#include "dispatch.h"
#include "thread_pool.h"

namespace ferrule {

// Rows that all threads work on together, or that one has to itself.
struct RowRange {
  static constexpr int kAllThreads = -1;
  int first, count, thread = kAllThreads;
};

// One instruction set on a pool of threads: packs weights and multiplies by them.
class Processor {
 public:
  Processor(const std::string& kernel, int threads);

  // Returns false if a weight is not finite.
  bool pack(const char* source, Dtype source_dtype, int outputs, size_t row_bytes, Dtype dtype, char* panels);

  // `in` and `to` start at row 0. With `panels`, computes only those; the other outputs are left as they are.
  void multiply(const Matrix& matrix, const float* in, size_t stride, RowRange rows, const Destination& to,
                const std::vector<int>* panels = nullptr);

  // Makes the room that a thread needs to multiply by itself, since a task must not throw.
  void reserve_for(const Matrix& matrix);

  template <class Body> void for_tasks(RowRange rows, int tasks, const Body& body) {
    if (rows.thread == RowRange::kAllThreads) return pool.run(tasks, [&](int task, int) { body(task); });
    for (int task = 0; task < tasks; task++) body(task);
  }

  // Calls body(row) for every row, on several threads if there are enough.
  template <class Body> void for_rows(RowRange rows, const Body& body) {
    constexpr int kRowsPerTask = 4;
    for_tasks(rows, ceil_div(rows.count, kRowsPerTask), [&](int task) {
      for (int row = task * kRowsPerTask; row < rows.count && row < (task + 1) * kRowsPerTask; row++) body(rows.first + row);
    });
  }

  const Kernels& kernels;
  ThreadPool pool;
  std::mutex in_use;  // held by each call from Python, which has given up the GIL

 private:
  std::vector<std::vector<char>> prepared_;  // per thread
};

// Grows `storage` to hold `count` items from a cache line's start, and returns that start.
template <class Item> Item* aligned_room(std::vector<Item>& storage, size_t count) {
  if (storage.size() < count + 64) storage.resize(count + 64);
  return reinterpret_cast<Item*>((reinterpret_cast<uintptr_t>(storage.data()) + 63) & ~uintptr_t(63));
}

}  // namespace ferrule
