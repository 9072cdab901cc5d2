// Operations on each row by itself: norms, activations and rotary positions.
#include "../program.h"

#include <cmath>

namespace ferrule {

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

}  // namespace ferrule
