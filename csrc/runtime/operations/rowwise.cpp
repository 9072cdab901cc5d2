// Operations on each row by itself: norms, activations and rotary positions.
#include "../program.h"

#include <algorithm>
#include <cmath>

namespace ferrule {

void Program::rms_norm(Columns in, std::vector<float> weight, float epsilon, Columns out) {
  const int width = int(weight.size());
  expect(in, out.width);
  expect(out, in.width);
  require(width > 0 && in.width % width == 0, "the norm does not divide its input");
  add_for_each_row([=, this](int row) {
    for (int i = 0; i < in.width; i += width)
      processor.kernels.rms_norm(at(in, row) + i, weight.data(), width, epsilon, at(out, row) + i);
  });
}

void Program::layer_norm(Columns in, std::vector<float> weight, std::vector<float> bias, float epsilon, Columns out) {
  for (Columns columns : {in, out}) expect(columns, int(weight.size()));
  require(bias.size() == weight.size(), "the bias does not fit");
  add_for_each_row([=, this](int row) {
    processor.kernels.layer_norm(at(in, row), weight.data(), bias.data(), in.width, epsilon, at(out, row));
  });
}

void Program::scale(Columns columns, float factor) { scale_by_position(columns, 1, {factor}); }

void Program::scale_by_position(Columns columns, int span, std::vector<float> factors) {
  expect(columns, columns.width);
  require(span > 0 && !factors.empty(), "no such span or factors");
  add_for_each_row([=, this](int row) {
    const float factor = factors[std::min<size_t>(batch_.positions[row] / span, factors.size() - 1)];
    float* values = at(columns, row);
    for (int i = 0; i < columns.width; i++) values[i] *= factor;
  });
}

void Program::add(Columns in, Columns out, float scale) {
  for (Columns columns : {in, out}) expect(columns, out.width);
  add_for_each_row([=, this](int row) { processor.kernels.add_scaled(at(in, row), scale, out.width, at(out, row)); });
}

void Program::in_place(void (*kernel)(float*, int), Columns columns) {
  expect(columns, columns.width);
  add_for_each_row([=, this](int row) { kernel(at(columns, row), columns.width); });
}

void Program::gelu(Columns columns) { in_place(processor.kernels.gelu, columns); }
void Program::relu(Columns columns) {
  in_place([](float* values, int width) { for (int i = 0; i < width; i++) values[i] = std::max(values[i], 0.f); }, columns);
}
void Program::tanh(Columns columns) { in_place(processor.kernels.tanh, columns); }

void Program::gated(void (*kernel)(const float*, const float*, int, float*), Columns gate, Columns up, Columns out) {
  for (Columns columns : {gate, up, out}) expect(columns, out.width);
  add_for_each_row([=, this](int row) { kernel(at(gate, row), at(up, row), out.width, at(out, row)); });
}

void Program::swiglu(Columns gate, Columns up, Columns out) { gated(processor.kernels.swiglu, gate, up, out); }
void Program::geglu(Columns gate, Columns up, Columns out) { gated(processor.kernels.geglu, gate, up, out); }
void Program::sigmoid_gate(Columns gate, Columns up, Columns out) { gated(processor.kernels.sigmoid_gate, gate, up, out); }
void Program::linear_gate(Columns gate, Columns up, Columns out) { gated(processor.kernels.linear_gate, gate, up, out); }

void Program::unzip(Columns in, int width, Columns first, Columns second) {
  require(width > 0, "widths differ");
  for (Columns columns : {first, second}) expect(columns, first.width / width * width);
  expect(in, 2 * first.width);
  add_for_each_row([=, this](int row) {
    for (int i = 0; i < first.width; i += width) {
      std::copy_n(at(in, row) + 2 * i, width, at(first, row) + i);
      std::copy_n(at(in, row) + 2 * i + width, width, at(second, row) + i);
    }
  });
}

void Program::angles(std::vector<float> frequencies, Columns out, std::vector<int32_t> axes) {
  const int half = out.width / 2;
  expect(out, 2 * half);
  require(!frequencies.empty() && frequencies.size() % half == 0, "widths differ");
  require(axes.empty() || int(axes.size()) == half, "widths differ");
  for (int axis : axes) require(axis >= 0 && axis < kAxes, "no such axis");
  const int sets = int(frequencies.size() / half);
  if (sets > 1) lookups_.emplace_back(0, sets);
  add_for_each_row([=, this](int row) {
    const float* own = frequencies.data() + (sets > 1 ? batch_.lookups[0][row] * half : 0);
    const bool has_axes = !axes.empty() && !batch_.coordinates.empty();
    for (int i = 0; i < half; i++) {
      const float angle = float(has_axes ? batch_.coordinates[row * kAxes + axes[i]] : batch_.positions[row]) * own[i];
      at(out, row)[i] = std::cos(angle);
      at(out, row)[half + i] = std::sin(angle);
    }
  });
}

void Program::rotate(Columns heads, Columns angles, int head_dim) {
  const int half = angles.width / 2;
  expect(angles, 2 * half);
  require(angles.width <= head_dim, "widths differ");
  expect(heads, heads.width / head_dim * head_dim);
  add_for_each_row([=, this](int row) {
    for (int i = 0; i < heads.width; i += head_dim)
      processor.kernels.rotate(at(heads, row) + i, at(angles, row), at(angles, row) + half, half);
  });
}

}  // namespace ferrule
