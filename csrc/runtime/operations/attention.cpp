// Operations on the KV cache.
#include "../program.h"

#include <algorithm>
#include <cmath>

namespace ferrule {

// Queries that share each pass over a KV head. In floats, all their scores must stay in the processor's cache.
static int queries_per_task(KvDtype dtype) { return dtype == KvDtype::k16v8 ? 48 : 12; }

void Program::place_kv(int layer, const KvLayer& kv) {
  require(kv_layers_.emplace(layer, kv).second, "the layer has its pages already");
}

const KvLayer& Program::kv_of(int layer) const {
  require(kv_layers_.contains(layer), "the layer has no keys and values");
  return kv_layers_.at(layer);
}

const int32_t* Program::pages_of(const KvLayer& kv, int row) const {
  return &(kv.slides ? batch_.window_pages : batch_.pages)[batch_.tables[row]];
}

void Program::store_kv(Columns keys, Columns values, int layer) {
  const KvLayer kv = kv_of(layer);
  for (Columns columns : {keys, values}) expect(columns, kv.heads * kv.dim);
  operations_.push_back([=, this] {
    // Split by head: neighbouring rows write to the same cache lines.
    const int tasks = batch_.rows() > 4 ? kv.heads : 1;
    processor.pool.run(tasks, [&](int task, int) {
      for (int head = task; head < kv.heads; head += tasks) {
        const HeadCache cache = kv.head(head);
        for (int row = 0; row < batch_.rows(); row++) {
          const int position = batch_.positions[row], column = head * kv.dim;
          processor.kernels.store_kv(cache, pages_of(kv, row)[position / kLanes], position % kLanes,
                                     at(keys, row) + column, at(values, row) + column);
        }
      }
    });
  });
}

void Program::attend(Columns queries, int layer, int window, Columns out, std::optional<float> scale, bool causal) {
  const KvLayer kv = kv_of(layer);
  const int kv_width = kv.heads * kv.dim;
  for (Columns columns : {queries, out}) expect(columns, queries.width / kv_width * kv_width);
  require(window >= int(kv.slides), "no such window");
  const float factor = scale.value_or(1 / std::sqrt(float(kv.dim)));
  operations_.push_back([=, this] { run_attention(queries, kv, window, factor, causal, out); });
}

void Program::run_attention(Columns queries, const KvLayer& kv, int window, float scale, bool causal, Columns out) {
  const int group = queries.width / (kv.heads * kv.dim), most_rows = std::max(1, queries_per_task(kv.dtype) / group);
  std::vector<int> starts;
  std::vector<int32_t> horizons = batch_.horizons.empty() ? batch_.positions : batch_.horizons;
  int context = 0;
  for (int row = 0; row < batch_.rows(); row++) {
    if (row == 0 || batch_.tables[row] != batch_.tables[row - 1] || row - starts.back() == most_rows) starts.push_back(row);
    context = std::max(context, lengths_[row]);
    if (!causal) horizons[row] = (window ? std::min(lengths_[row], batch_.positions[row] + window) : lengths_[row]) - 1;
  }
  const int runs = int(starts.size());
  starts.push_back(batch_.rows());
  const size_t room = attention_floats(most_rows * group, kv.dim, context);
  for (auto& scratch : scratch_) aligned_room(scratch, room);
  // Head by head, so that pages which several tasks read are still in the processor's cache.
  processor.pool.run(runs * kv.heads, [&](int task, int thread) {
    const int head = task / runs, row = starts[task % runs], column = head * group * kv.dim;
    const Queries part{at(queries, row) + column, stride(queries), at(out, row) + column, stride(out),
                       starts[task % runs + 1] - row, group, &batch_.positions[row], pages_of(kv, row), window, scale,
                       &horizons[row]};
    processor.kernels.attend(kv.head(head), part, aligned_room(scratch_[thread], room));
  });
}

}  // namespace ferrule
