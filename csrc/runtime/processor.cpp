#include "processor.h"

#include <algorithm>
#include <stdexcept>

namespace ferrule {

Processor::Processor(const std::string& kernel, int threads) : kernels(find_kernels(kernel)), pool(threads), prepared_(threads) {}

bool Processor::pack(const char* source, Dtype source_dtype, int outputs, size_t row_bytes, Dtype dtype, char* panels) {
  const Format& format = kernels.format(dtype);
  const int inputs = format.source_inputs(source_dtype, row_bytes);
  std::atomic<bool> finite{true};
  pool.run(ceil_div(outputs, kLanes), [&](int panel, int) {
    const char* rows = source + size_t(panel) * kLanes * row_bytes;
    const int count = std::min(kLanes, outputs - panel * kLanes);
    if (!format.pack_panel(rows, source_dtype, count, inputs, panels + panel * format.panel_bytes(inputs))) finite = false;
  });
  return finite;
}

void Processor::reserve_for(const Matrix& matrix) {
  std::lock_guard lock(in_use);
  for (auto& room : prepared_) aligned_room(room, kernels.format(matrix.dtype).prepared_bytes(kBlockRows, matrix.inputs));
}

void Processor::multiply(const Matrix& matrix, const float* in, size_t stride, RowRange rows, const Destination& to,
                         const std::vector<int>* panels) {
  if (rows.count == 0) return;
  const int panel_count = panels ? int(panels->size()) : ceil_div(matrix.outputs, kLanes);
  const int block_rows = ceil_div(rows.count, ceil_div(rows.count, kBlockRows)), end = rows.first + rows.count;
  const Format& format = kernels.format(matrix.dtype);
  const size_t prepared_bytes = format.prepared_bytes(block_rows, matrix.inputs);
  char* prepared = aligned_room(prepared_[std::max(rows.thread, 0)], prepared_bytes);
  for (int first = rows.first; first < end; first += block_rows) {
    const Block block{std::min(block_rows, end - first), in + first * stride, stride, prepared};
    const Destination part{to.data + first * to.stride, to.stride, to.bias, to.accumulate, to.scale};
    if (prepared_bytes) for_rows({0, block.rows, rows.thread}, [&](int row) { format.prepare_row(block, row, matrix.inputs); });
    // A task's panels lie far apart, and the next task's follow each of them.
    const int tasks = ceil_div(panel_count, format.most_panels(block.rows));
    for_tasks(rows, tasks, [&](int task) {
      int chosen[kStreams], count = 0;
      for (int index = task; index < panel_count; index += tasks) chosen[count++] = panels ? (*panels)[index] : index;
      format.multiply_panels(matrix, chosen, count, block, part);
    });
  }
}

}  // namespace ferrule
