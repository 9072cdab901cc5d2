// Products with weights, and the LoRA updates that follow them.
#include "../program.h"

namespace ferrule {

// Rows that share each pass over an adapter's matrices.
constexpr int kAdaptedRowsPerTask = 12;

void Program::matmul(Columns in, const Matrix& matrix, std::vector<float> bias, Columns out, bool accumulate, float scale) {
  expect(in, matrix.inputs);
  expect(out, matrix.outputs);
  require(bias.empty() || int(bias.size()) == matrix.outputs, "the bias does not fit");
  operations_.push_back([=, this] {
    const Destination to{at(out, 0), stride(out), bias.empty() ? nullptr : bias.data(), accumulate, scale};
    processor.multiply(matrix, at(in, 0), stride(in), batch_.rows(), to);
  });
}

int Program::adapt(Columns in, Columns out) {
  for (Columns columns : {in, out}) expect(columns, columns.width);
  const int site = int(sites_.size());
  sites_.emplace_back(in, out);
  operations_.push_back([=, this] { run_adapters(site); });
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

void Program::run_adapters(int site) {
  struct Task { int row, rows; const LowRank* update; };
  std::vector<Task> tasks;
  const auto& adapters = batch_.adapters;
  for (int row = 0, end = 0; row < int(adapters.size()); row = end) {
    while (end < int(adapters.size()) && adapters[end] == adapters[row] && end - row < kAdaptedRowsPerTask) end++;
    if (adapters[row] && site < int(adapters[row]->sites.size()))
      for (const LowRank& update : adapters[row]->sites[site]) tasks.push_back({row, end - row, &update});
  }
  if (tasks.empty()) return;
  const Columns in = sites_[site].first, out = sites_[site].second;
  const Format& dense = processor.kernels.format(Dtype::float32);
  processor.pool.run(int(tasks.size()), [&](int index, int) {
    const Task& task = tasks[index];
    const auto multiply = [&](const Matrix& matrix, const float* from, size_t from_stride, const Destination& to) {
      for (int panel = 0; panel < ceil_div(matrix.outputs, kLanes); panel++)
        dense.multiply_panels(matrix, &panel, 1, {task.rows, from, from_stride, nullptr}, to);
    };
    alignas(64) float low[kAdaptedRowsPerTask * kMostRank];
    const size_t rank = pad_to_lanes(task.update->up.inputs);
    multiply(task.update->down, at(in, task.row), stride(in), {low, rank, nullptr, false});
    multiply(task.update->up, low, rank, {at(out, task.row) + task.update->offset, stride(out), nullptr, true});
  });
}

}  // namespace ferrule
