// Products with weights, and the LoRA updates that follow them.
#include "../program.h"

#include <algorithm>

namespace ferrule {

// Rows that share each pass over an adapter's matrices.
constexpr int kAdaptedRowsPerTask = 12;

void Program::matmul(Columns in, const Matrix& matrix, std::vector<float> bias, Columns out, bool accumulate, float scale) {
  expect(in, matrix.inputs);
  expect(out, matrix.outputs);
  require(bias.empty() || int(bias.size()) == matrix.outputs, "the bias does not fit");
  processor.reserve_for(matrix);
  add_to_stage([=, this](RowRange rows) {
    const Destination to{at(out, 0), stride(out), bias.empty() ? nullptr : bias.data(), accumulate, scale};
    processor.multiply(matrix, at(in, 0), stride(in), rows, to);
  });
}

int Program::adapt(Columns in, Columns out) {
  for (Columns columns : {in, out}) expect(columns, columns.width);
  const int site = int(sites_.size());
  sites_.emplace_back(in, out);
  add_to_stage([=, this](RowRange rows) { run_adapters(site, rows); });
  return site;
}

void Program::attach(Adapter& adapter, int site, const LowRank& update) const {
  require(site >= 0 && site < int(sites_.size()), "no such site");
  const auto& [down, up, offset] = update;
  require(down.dtype == Dtype::float32 && up.dtype == Dtype::float32, "an adapter's matrices are float32");
  require(down.inputs == sites_[site].first.width && down.outputs == up.inputs && up.inputs <= kMostRank, "shapes differ");
  require(offset >= 0 && offset + up.outputs <= sites_[site].second.width, "columns out of range");
  adapter.sites.resize(sites_.size());
  adapter.sites[site].push_back(update);
}

void Program::run_adapters(int site, RowRange rows) {
  const auto& adapters = batch_.adapters;
  if (adapters.empty()) return;
  const Columns in = sites_[site].first, out = sites_[site].second;
  const Format& dense = processor.kernels.format(Dtype::float32);
  const auto add_update = [&](const LowRank& update, int row, int count) {
    const auto multiply = [&](const Matrix& matrix, const float* from, size_t from_stride, const Destination& to) {
      for (int panel = 0; panel < ceil_div(matrix.outputs, kLanes); panel++)
        dense.multiply_panels(matrix, &panel, 1, {count, from, from_stride, nullptr}, to);
    };
    alignas(64) float low[kAdaptedRowsPerTask * kMostRank];
    const size_t rank = pad_to_lanes(update.up.inputs);
    multiply(update.down, at(in, row), stride(in), {low, rank, nullptr, false});
    multiply(update.up, low, rank, {at(out, row) + update.offset, stride(out), nullptr, true});
  };
  // The updates of one site write to different columns, so they too can be shared among the threads.
  const auto updates_of = [&](int row) { return adapters[row] && site < int(adapters[row]->sites.size()) ? int(adapters[row]->sites[site].size()) : 0; };
  int most_updates = 0;
  for (int row = rows.first; row < rows.first + rows.count; row++) most_updates = std::max(most_updates, updates_of(row));
  if (most_updates == 0) return;
  processor.for_tasks(rows, ceil_div(rows.count, kAdaptedRowsPerTask) * most_updates, [&](int task) {
    const int update = task % most_updates, first = rows.first + task / most_updates * kAdaptedRowsPerTask;
    const int last = std::min(first + kAdaptedRowsPerTask, rows.first + rows.count);
    for (int row = first, end = first; row < last; row = end) {
      while (end < last && adapters[end] == adapters[row]) end++;
      if (update < updates_of(row)) add_update(adapters[row]->sites[site][update], row, end - row);
    }
  });
}

}  // namespace ferrule
