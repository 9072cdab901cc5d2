// A program's buffers and its replay. The operations are in operations/.
#include "program.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace ferrule {

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

Program::Program(Processor& processor) : processor(processor), scratch_(processor.pool.threads()) {}

void Program::expect(Columns columns, int width) const {
  require(columns.buffer >= 0 && columns.buffer < int(buffers_.size()), "no such buffer");
  require(columns.offset >= 0 && width > 0 && columns.offset + width <= buffers_[columns.buffer].width, "columns out of range");
  require(columns.width == width, "widths differ");
}

Columns Program::buffer(int width) {
  // An odd number of cache lines, or the same column of every row would fall into the same cache set.
  buffers_.push_back({width, size_t(ceil_div(width, kLanes) | 1) * kLanes, {}, nullptr});
  return {int(buffers_.size()) - 1, 0, width};
}

void Program::add_to_stage(RowOperation operation) {
  if (!stages_.contains(operations_.size() - 1)) {
    const auto* stage = &stages_[operations_.size()];
    operations_.push_back([=, this] { run_stage(*stage); });
  }
  stages_[operations_.size() - 1].push_back(std::move(operation));
}

// With enough rows, each thread takes blocks of its own through the whole stage. They stay in its cache, and it waits for nobody.
void Program::run_stage(const std::vector<RowOperation>& stage) {
  constexpr int kLeastRowsAlone = 32;  // with fewer, a thread that reads all the weights waits for memory
  const int rows = batch_.rows(), threads = processor.pool.threads();
  if (rows < threads * kLeastRowsAlone) {
    for (const auto& operation : stage) operation(all_rows());
    return;
  }
  const int blocks = ceil_div(rows, threads * kBlockRows) * threads;
  processor.pool.run(blocks, [&](int block, int thread) {
    const auto start = [&](int64_t index) { return int(rows * index / blocks); };
    for (const auto& operation : stage) operation({start(block), start(block + 1) - start(block), thread});
  });
}

void Program::keep_output_rows(std::vector<Columns> live) {
  for (Columns columns : live) expect(columns, columns.width);
  operations_.push_back([=, this] {
    const int kept = int(batch_.outputs.size());
    for (int row = 0; row < kept; row++)
      for (Columns columns : live) std::memmove(at(columns, row), at(columns, batch_.outputs[row]), columns.width * sizeof(float));
    const auto keep = [&](auto& per_row) {
      for (int row = 0; row < kept; row++) per_row[row] = per_row[batch_.outputs[row]];
      per_row.resize(kept);
    };
    for (auto* per_row : {&batch_.tokens, &batch_.positions, &batch_.tables, &lengths_}) keep(*per_row);
    for (auto& lookup : batch_.lookups) keep(lookup);
    if (!batch_.adapters.empty()) keep(batch_.adapters);
    if (!batch_.horizons.empty()) keep(batch_.horizons);
    batch_.coordinates.clear();  // the angles have been made
    batch_.spans.clear();  // a recurrent layer needs every row
    std::iota(batch_.outputs.begin(), batch_.outputs.end(), 0);
  });
}

void Program::check(const Batch& batch) const {
  require(batch.tokens.size() == batch.positions.size() && batch.tables.size() == batch.positions.size(), "row counts differ");
  require(batch.adapters.empty() || batch.adapters.size() == batch.positions.size(), "row counts differ");
  require(batch.horizons.empty() || batch.horizons.size() == batch.positions.size(), "row counts differ");
  require(batch.coordinates.empty() || batch.coordinates.size() == kAxes * batch.positions.size(), "row counts differ");
  require(batch.vector_count == 0 || batch.vector_width == hidden_, "widths differ");
  for (const auto& lookup : batch.lookups) require(lookup.size() == batch.positions.size(), "row counts differ");
  for (const auto& [lookup, table_rows] : lookups_) {
    require(lookup < int(batch.lookups.size()), "a lookup is missing");
    for (int index : batch.lookups[lookup]) require(index >= 0 && index < table_rows, "no such row in a table");
  }
  int page_count[2] = {INT_MAX, INT_MAX};  // of the layers that do not slide, and of those that do
  for (const auto& [layer, kv] : kv_layers_) {
    page_count[kv.slides] = std::min(page_count[kv.slides], kv.pages);
    require(!kv.slides || batch.window_pages.size() == batch.pages.size(), "the page tables differ in length");
  }
  for (int page : batch.pages) require(page >= 0 && page < page_count[0], "no such page");
  for (int page : batch.window_pages) require(page >= 0 && page < page_count[1], "no such page");
  for (int row = 0; row < batch.rows(); row++) {
    const int position = batch.positions[row], table = batch.tables[row];
    require(batch.tokens[row] >= -batch.vector_count && batch.tokens[row] < vocabulary_, "no such token");
    require(position >= 0 && table >= 0 && size_t(table) + position / kLanes < batch.pages.size(), "a position has no page");
    require(row == 0 || table != batch.tables[row - 1] || position > batch.positions[row - 1], "positions must ascend");
  }
  int previous = -1;
  for (int row : batch.outputs) {
    require(row > previous && row < batch.rows(), "outputs must be ascending rows");
    previous = row;
  }
}

void Program::run(Batch batch, Columns result, float* out) {
  expect(result, result.width);
  check(batch);
  check_spans(batch);
  batch_ = std::move(batch);
  lengths_.resize(batch_.rows());
  for (int row = batch_.rows() - 1; row >= 0; row--) {
    const bool is_last = row + 1 == batch_.rows() || batch_.tables[row + 1] != batch_.tables[row];
    lengths_[row] = is_last ? batch_.positions[row] + 1 : lengths_[row + 1];
    if (batch_.horizons.empty()) continue;
    const int furthest = is_last ? batch_.positions[row] : batch_.horizons[row + 1];
    require(batch_.horizons[row] >= batch_.positions[row] && batch_.horizons[row] <= furthest, "a horizon is out of reach");
  }
  for (Buffer& buffer : buffers_) buffer.data = aligned_room(buffer.storage, batch_.rows() * buffer.stride);
  for (const auto& operation : operations_) operation();
  for (int row : batch_.outputs) out = std::copy_n(at(result, row), result.width, out);
}

}  // namespace ferrule
