#pragma once

#include <string>
#include <vector>

#include "dispatch.h"
#include "thread_pool.h"

namespace ferrule {

// One instruction set on a pool of threads: packs weights and multiplies by them.
class Processor {
 public:
  Processor(const std::string& kernel, int threads);

  // Returns false if a weight is not finite.
  bool pack(const char* source, Dtype source_dtype, int outputs, size_t row_bytes, Dtype dtype, char* panels);

  // With `panels`, computes only those; the other outputs are left as they are.
  void multiply(const Matrix& matrix, const float* in, size_t stride, int rows, const Destination& to,
                const std::vector<int>* panels = nullptr);

  // Calls body(row) for every row, on several threads if there are enough.
  template <class Body> void for_rows(int rows, const Body& body) {
    constexpr int kRowsPerTask = 4;
    pool.run(ceil_div(rows, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < rows && row < (task + 1) * kRowsPerTask; row++) body(row);
    });
  }

  const Kernels& kernels;
  ThreadPool pool;
  std::mutex in_use;  // held by each call from Python, which has given up the GIL

 private:
  std::vector<char> prepared_;
};

// Grows `storage` to hold `count` items from a cache line's start, and returns that start.
template <class Item> Item* aligned_room(std::vector<Item>& storage, size_t count) {
  if (storage.size() < count + 64) storage.resize(count + 64);
  return reinterpret_cast<Item*>((reinterpret_cast<uintptr_t>(storage.data()) + 63) & ~uintptr_t(63));
}

}  // namespace ferrule
