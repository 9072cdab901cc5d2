// Operations that read rows of a table.
#include "../program.h"

#include <algorithm>

namespace ferrule {

void Program::embed(const Matrix& table, Columns out, float scale) {
  expect(out, table.inputs);
  const bool is_first = vocabulary_ == 0;
  if (is_first) vocabulary_ = table.outputs, hidden_ = table.inputs;
  require(table.outputs == vocabulary_, "the tables differ in length");
  const auto unpack_row = processor.kernels.format(table.dtype).unpack_row;
  add_for_each_row([=, this](int row) {
    const int token = batch_.tokens[row];
    float* values = at(out, row);
    if (token >= 0) {
      unpack_row(panel_of(table, token / kLanes), token % kLanes, out.width, values);
      for (int i = 0; i < out.width; i++) values[i] *= scale;
    } else if (is_first) {
      std::copy_n(batch_.vectors + size_t(-1 - token) * hidden_, hidden_, values);
    } else {
      std::fill_n(values, out.width, 0.f);
    }
  });
}

void Program::add_rows(std::vector<float> table, int lookup, Columns out) {
  expect(out, out.width);
  require(lookup >= 0 && table.size() % out.width == 0, "no such lookup or table");
  lookups_.emplace_back(lookup, int(table.size() / out.width));
  add_for_each_row([=, this](int row) {
    const float* added = table.data() + size_t(batch_.lookups[lookup][row]) * out.width;
    float* values = at(out, row);
    for (int i = 0; i < out.width; i++) values[i] += added[i];
  });
}

}  // namespace ferrule
