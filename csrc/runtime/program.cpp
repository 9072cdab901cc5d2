#include "program.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace ferrule {

// Queries that share each pass over a KV head.
constexpr int kQueriesPerTask = 12;
// Rows that share each pass over an adapter's matrices.
constexpr int kAdaptedRowsPerTask = 12;

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

Program::Program(Processor& processor, const KvCache& cache)
    : processor(processor), cache_(cache), scratch_(processor.pool.threads()) {}

void Program::expect(Columns columns, int width) const {
  require(columns.buffer >= 0 && columns.buffer < int(buffers_.size()), "no such buffer");
  require(columns.offset >= 0 && width > 0 && columns.offset + width <= buffers_[columns.buffer].width, "columns out of range");
  require(columns.width == width, "widths differ");
}

Columns Program::buffer(int width) {
  buffers_.push_back({width, {}, nullptr});
  return {int(buffers_.size()) - 1, 0, width};
}

void Program::embed(const Matrix& table, Columns out) {
  expect(out, table.inputs);
  vocabulary_ = table.outputs;
  hidden_ = table.inputs;
  const auto unpack_row = processor.kernels.format(table.dtype).unpack_row;
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      const int token = batch_.tokens[row];
      if (token >= 0) unpack_row(panel_of(table, token / kLanes), token % kLanes, hidden_, at(out, row));
      else std::copy_n(batch_.vectors + size_t(-1 - token) * hidden_, hidden_, at(out, row));
    });
  });
}

void Program::add_rows(std::vector<float> table, int lookup, Columns out) {
  expect(out, out.width);
  require(lookup >= 0 && table.size() % out.width == 0, "no such lookup or table");
  lookups_.emplace_back(lookup, int(table.size() / out.width));
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      const float* added = table.data() + size_t(batch_.lookups[lookup][row]) * out.width;
      float* values = at(out, row);
      for (int i = 0; i < out.width; i++) values[i] += added[i];
    });
  });
}

void Program::rms_norm(Columns in, std::vector<float> weight, float epsilon, Columns out) {
  const int width = int(weight.size());
  expect(in, out.width);
  expect(out, in.width);
  require(width > 0 && in.width % width == 0, "the norm does not divide its input");
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      for (int i = 0; i < in.width; i += width)
        processor.kernels.rms_norm(at(in, row) + i, weight.data(), width, epsilon, at(out, row) + i);
    });
  });
}

void Program::layer_norm(Columns in, std::vector<float> weight, std::vector<float> bias, float epsilon, Columns out) {
  for (Columns columns : {in, out}) expect(columns, int(weight.size()));
  require(bias.size() == weight.size(), "the bias does not fit");
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      processor.kernels.layer_norm(at(in, row), weight.data(), bias.data(), in.width, epsilon, at(out, row));
    });
  });
}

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

void Program::scale(Columns columns, float factor) {
  expect(columns, columns.width);
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      float* values = at(columns, row);
      for (int i = 0; i < columns.width; i++) values[i] *= factor;
    });
  });
}

void Program::in_place(void (*kernel)(float*, int), Columns columns) {
  expect(columns, columns.width);
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) { kernel(at(columns, row), columns.width); });
  });
}

void Program::gelu(Columns columns) { in_place(processor.kernels.gelu, columns); }
void Program::tanh(Columns columns) { in_place(processor.kernels.tanh, columns); }

void Program::swiglu(Columns gate, Columns up, Columns out) {
  for (Columns columns : {gate, up, out}) expect(columns, out.width);
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) { processor.kernels.swiglu(at(gate, row), at(up, row), out.width, at(out, row)); });
  });
}

void Program::angles(std::vector<float> frequencies, Columns out) {
  const int half = int(frequencies.size());
  expect(out, 2 * half);
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      for (int i = 0; i < half; i++) {
        const float angle = float(batch_.positions[row]) * frequencies[i];
        at(out, row)[i] = std::cos(angle);
        at(out, row)[half + i] = std::sin(angle);
      }
    });
  });
}

void Program::rotate(Columns heads, Columns angles) {
  const int dim = angles.width;
  expect(angles, dim);
  expect(heads, heads.width / dim * dim);
  operations_.push_back([=, this] {
    processor.for_rows(batch_.rows(), [&](int row) {
      for (int i = 0; i < heads.width; i += dim)
        processor.kernels.rotate(at(heads, row) + i, at(angles, row), at(angles, row) + dim / 2, dim / 2);
    });
  });
}

void Program::store_kv(Columns keys, Columns values, int layer) {
  for (Columns columns : {keys, values}) expect(columns, cache_.heads * cache_.dim);
  require(layer >= 0 && layer < cache_.layers, "no such layer");
  operations_.push_back([=, this] {
    // Split by head: neighbouring rows write to the same cache lines.
    const int tasks = batch_.rows() > 4 ? cache_.heads : 1;
    processor.pool.run(tasks, [&](int task, int) {
      for (int head = task; head < cache_.heads; head += tasks) {
        for (int row = 0; row < batch_.rows(); row++) {
          const int position = batch_.positions[row], column = head * cache_.dim;
          processor.kernels.store_kv(cache_.head(layer, head), batch_.pages[batch_.tables[row] + position / kLanes],
                                     position % kLanes, at(keys, row) + column, at(values, row) + column);
        }
      }
    });
  });
}

void Program::attend(Columns queries, int layer, int window, Columns out, std::optional<float> scale, bool causal) {
  const int kv_width = cache_.heads * cache_.dim;
  for (Columns columns : {queries, out}) expect(columns, queries.width / kv_width * kv_width);
  require(layer >= 0 && layer < cache_.layers && window >= 0, "no such layer or window");
  require(causal || window == 0, "a window needs a causal mask");
  const float factor = scale.value_or(1 / std::sqrt(float(cache_.dim)));
  operations_.push_back([=, this] { run_attention(queries, layer, window, factor, causal, out); });
}

void Program::run_attention(Columns queries, int layer, int window, float scale, bool causal, Columns out) {
  const int group = queries.width / (cache_.heads * cache_.dim), most_rows = std::max(1, kQueriesPerTask / group);
  std::vector<int> starts;
  int context = 0;
  for (int row = 0; row < batch_.rows(); row++) {
    if (row == 0 || batch_.tables[row] != batch_.tables[row - 1] || row - starts.back() == most_rows) starts.push_back(row);
    context = std::max(context, lengths_[row]);
  }
  const int runs = int(starts.size());
  starts.push_back(batch_.rows());
  const size_t room = size_t(most_rows) * group * (2 * pad_to_lanes(cache_.dim) + pad_to_lanes(context) + kLanes);
  for (auto& scratch : scratch_) aligned_room(scratch, room);
  // Head by head, so that pages which several tasks read are still in the processor's cache.
  processor.pool.run(runs * cache_.heads, [&](int task, int thread) {
    const int head = task / runs, row = starts[task % runs], column = head * group * cache_.dim;
    const Queries part{at(queries, row) + column, stride(queries), at(out, row) + column, stride(out),
                       starts[task % runs + 1] - row, group, &batch_.positions[row], &batch_.pages[batch_.tables[row]], window, scale,
                       causal ? 0 : lengths_[row]};
    processor.kernels.attend(cache_.head(layer, head), part, aligned_room(scratch_[thread], room));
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
    std::iota(batch_.outputs.begin(), batch_.outputs.end(), 0);
  });
}

void Program::check(const Batch& batch) const {
  require(batch.tokens.size() == batch.positions.size() && batch.tables.size() == batch.positions.size(), "row counts differ");
  require(batch.adapters.empty() || batch.adapters.size() == batch.positions.size(), "row counts differ");
  require(batch.vector_count == 0 || batch.vector_width == hidden_, "widths differ");
  for (const auto& lookup : batch.lookups) require(lookup.size() == batch.positions.size(), "row counts differ");
  for (const auto& [lookup, table_rows] : lookups_) {
    require(lookup < int(batch.lookups.size()), "a lookup is missing");
    for (int index : batch.lookups[lookup]) require(index >= 0 && index < table_rows, "no such row in a table");
  }
  for (int page : batch.pages) require(page >= 0 && page < cache_.pages, "no such page");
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
  batch_ = std::move(batch);
  lengths_.resize(batch_.rows());
  for (int row = batch_.rows() - 1; row >= 0; row--) {
    const bool is_last = row + 1 == batch_.rows() || batch_.tables[row + 1] != batch_.tables[row];
    lengths_[row] = is_last ? batch_.positions[row] + 1 : lengths_[row + 1];
  }
  for (Buffer& buffer : buffers_) buffer.data = aligned_room(buffer.storage, size_t(batch_.rows()) * pad_to_lanes(buffer.width));
  for (const auto& operation : operations_) operation();
  for (int row : batch_.outputs) out = std::copy_n(at(result, row), result.width, out);
}

}  // namespace ferrule
