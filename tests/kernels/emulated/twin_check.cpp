// Runs every kernel of the table named by TESTED against the portable twin, on odd shapes. It needs no
// Python, so it can run under an emulator.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "kernels.h"

namespace ferrule { extern const Kernels kPortable, TESTED; }
using namespace ferrule;
using Values = std::vector<float>;

static Values noise(size_t count, float scale = 1) {
  std::mt19937 random(count);
  Values values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, scale)(random);
  return values;
}

static Values multiplied(const Kernels& kernels, int rows, int inputs, Dtype stored, Dtype dtype) {
  Values weights = noise(13 * inputs), in = noise(rows * inputs), bias = noise(13), out = noise(rows * 13 + inputs);
  std::vector<uint16_t> narrow;  // these bits are small numbers both as float16 and as bfloat16
  for (float weight : weights) narrow.push_back((weight < 0) << 15 | (0x3c00 + int(std::abs(weight) * 200)));
  const Format& format = kernels.format(dtype);
  std::vector<char> panel(format.panel_bytes(inputs)), prepared(format.prepared_bytes(rows, inputs));
  const void* source = stored == Dtype::float32 ? static_cast<void*>(weights.data()) : narrow.data();
  format.pack_panel(static_cast<const char*>(source), stored, 13, inputs, panel.data());
  const Matrix matrix{panel.data(), dtype, 13, inputs, panel.size()};
  const Block block{rows, in.data(), size_t(inputs), prepared.data()};
  for (int row = 0; row < rows; row++) format.prepare_row(block, row, inputs);
  const int chosen[kStreams] = {};  // the one panel, in every stream
  format.multiply_panels(matrix, chosen, streams_for(rows), block, {out.data(), 13, bias.data(), true, 0.7f});
  format.unpack_row(panel.data(), 12, inputs, &out[rows * 13]);
  return out;
}

static Values rowwise(const Kernels& kernels, int width) {
  Values in = noise(2 * width, 9), weight = noise(width + 1), out(3 * width + 1);
  kernels.rms_norm(in.data(), weight.data(), width, 1e-5f, &out[0]);
  kernels.swiglu(in.data(), weight.data(), width, &out[width]);
  out.back() = kernels.exponentiate(in.data(), width, kernels.maximum(in.data(), width), 3, &out[2 * width]);
  Values normed(width), activated = in;
  kernels.layer_norm(in.data(), &weight[0], &weight[1], width, 1e-5f, normed.data());
  kernels.gelu(&activated[0], width);
  kernels.tanh(&activated[width], width);
  kernels.rotate(in.data(), &weight[0], &weight[1], width);
  for (const Values& more : {in, normed, activated}) out.insert(out.end(), more.begin(), more.end());
  return out;
}

static Values attended(const Kernels& kernels, int dim, Dtype dtype, int window, int length) {
  Values memory(3 * 4096), kv = noise(46 * dim), queries = noise(15 * dim), out(15 * dim), scratch(1 << 14);
  const HeadCache cache{reinterpret_cast<char*>(memory.data()), 4 * 4096, dtype, dim};
  const int32_t pages[] = {2, 0, 1}, positions[] = {35, 36, 37, 38, 39};
  for (int t = 0; t < 45; t++) kernels.store_kv(cache, pages[t / kLanes], t % kLanes, &kv[t * dim], &kv[(t + 1) * dim]);
  kernels.attend(cache, {queries.data(), size_t(3 * dim), out.data(), size_t(3 * dim), 5, 3, positions, pages, window, 0.2f, length}, scratch.data());
  return out;
}

int main() {
  int compared = 0, wrong = 0;
  const auto compare = [&](const char* name, auto run, auto... arguments) {
    const Values tested = run(TESTED, arguments...), twin = run(kPortable, arguments...);
    for (size_t i = 0; i < twin.size(); i++, compared++)
      if (!(std::abs(tested[i] - twin[i]) <= 1e-4f * (1 + std::abs(twin[i]))) && wrong++ < 10)
        std::printf("%s[%zu]: %g, not %g\n", name, i, tested[i], twin[i]);
  };
  for (int width : {1, 15, 64, 131}) {
    compare("rowwise", rowwise, width);
    for (int rows : {1, 2, 3, 5, 7, 13, 19, kBlockRows})
      for (Dtype stored : {Dtype::bfloat16, Dtype::float16, Dtype::float32})
        for (Dtype dtype : {Dtype::int8, stored}) compare("matmul", multiplied, rows, width, stored, dtype);
  }
  for (int dim : {2, 24, 64})
    for (Dtype dtype : {Dtype::float16, Dtype::float32}) {
      for (int window : {0, 19}) compare("attention", attended, dim, dtype, window, 0);
      compare("unmasked attention", attended, dim, dtype, 0, 45);
    }
  std::printf("%s: %d values compared, %d wrong\n", TESTED.name, compared, wrong);
  return wrong != 0;
}
