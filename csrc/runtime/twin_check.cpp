#include "twin_check.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "processor.h"

namespace ferrule {

extern const Kernels kPortable;

namespace {

using Values = std::vector<float>;

constexpr int kOutputs = 13;

Values noise(size_t count, float scale = 1) {
  std::minstd_rand random(count);
  Values values(count);
  for (float& value : values) value = scale * (float(random() % 4096) / 1024 - 2);
  return values;
}

// Any two of these bytes from an even place are a number below 2, as float16, as bfloat16 and as the top of a float32.
std::vector<char> stored_noise(size_t count) {
  std::minstd_rand random(count);
  std::vector<char> bytes(count);
  for (size_t i = 0; i < count; i++) bytes[i] = char(i % 2 ? (random() >> 8 & 0x83) | 0x3c : random() >> 8);
  return bytes;
}

Values multiplied(const Kernels& kernels, Dtype stored, Dtype dtype, int least_inputs, int outputs) {
  const Format& format = kernels.format(dtype);
  size_t row_bytes = 1;
  while (format.source_inputs(stored, row_bytes) < least_inputs) row_bytes++;
  const int inputs = format.source_inputs(stored, row_bytes);
  std::vector<char> panel(format.panel_bytes(inputs));
  Values results(inputs + 1), bias = noise(outputs);
  std::vector<char> source = stored_noise(outputs * row_bytes);
  if (stored == Dtype::mxfp4)  // each block begins with an exponent
    for (size_t i = 0; i < source.size(); i += 17) source[i] = char(120 + i % 7);
  results.back() = format.pack_panel(source.data(), stored, outputs, inputs, panel.data());
  format.unpack_row(panel.data(), outputs - 1, inputs, results.data());
  const float peak = 1 + std::abs(*std::max_element(results.begin(), results.end()));  // brings products near to 1
  for (int rows : {1, 2, 3, 5, 63}) {  // the last takes a tile of every height
    Values in = noise(rows * inputs), out = noise(rows * outputs);
    std::vector<char> prepared;
    const Block block{rows, in.data(), size_t(inputs), aligned_room(prepared, format.prepared_bytes(rows, inputs))};
    for (int row = 0; row < rows; row++) format.prepare_row(block, row, inputs);
    const int chosen[kStreams] = {};  // the one panel, in every stream
    const Matrix matrix{panel.data(), dtype, outputs, inputs, panel.size()};
    for (int done = 0, count = format.most_panels(rows); done < kStreams; done += count)
      format.multiply_panels(matrix, chosen, count, block, {out.data(), size_t(outputs), bias.data(), true, 0.7f / kStreams / peak});
    results.insert(results.end(), out.begin(), out.end());
  }
  return results;
}

Values rowwise(const Kernels& kernels, int width) {
  Values in = noise(2 * width, 9), weight = noise(width + 1), out(3 * width + 1);
  kernels.rms_norm(in.data(), weight.data(), width, 1e-5f, &out[0]);
  kernels.swiglu(in.data(), weight.data(), width, &out[width]);
  out.back() = kernels.exponentiate(in.data(), width, kernels.maximum(in.data(), width), 3, &out[2 * width]);
  Values normed(width), gated(width), activated = in;
  kernels.layer_norm(in.data(), &weight[0], &weight[1], width, 1e-5f, normed.data());
  kernels.gelu(&activated[0], width);
  kernels.tanh(&activated[width], width);
  kernels.geglu(in.data(), weight.data(), width, gated.data());
  kernels.sigmoid_gate(in.data(), gated.data(), width, gated.data());
  kernels.linear_gate(weight.data(), gated.data(), width, gated.data());
  kernels.add_scaled(in.data(), 0.3f, width, gated.data());
  kernels.rotate(in.data(), &weight[0], &weight[1], width);
  for (const Values& more : {in, normed, gated, activated}) out.insert(out.end(), more.begin(), more.end());
  return out;
}

Values attended(const Kernels& kernels, int dim, KvDtype dtype, int window, int ahead) {
  Values memory(3 * 4096), kv = noise(46 * dim), queries = noise(15 * dim), out(15 * dim), scratch(1 << 14);
  const HeadCache cache{reinterpret_cast<char*>(memory.data()), 4 * 4096, dtype, dim};
  const int32_t pages[] = {2, 0, 1}, positions[] = {35, 36, 37, 38, 39};
  int32_t horizons[5];
  for (int row = 0; row < 5; row++) horizons[row] = std::min(positions[row] + ahead, 44);
  for (int t = 0; t < 45; t++) kernels.store_kv(cache, pages[t / kLanes], t % kLanes, &kv[t * dim], &kv[(t + 1) * dim]);
  kernels.attend(cache, {queries.data(), size_t(3 * dim), out.data(), size_t(3 * dim), 5, 3, positions, pages, window, 0.2f, horizons}, scratch.data());
  return out;
}

Values recurred(const Kernels& kernels, bool corrects) {
  constexpr int kRows = 3, kDim = 6;
  Values state = noise(kDim * kLanes), in = noise(kRows * kLanes), weights = noise(5 * kLanes), out(kRows * kLanes);
  const StateTile tile{state.data(), state.data(), kRows, kOutputs};
  const MemoryGate gates[kRows] = {{0.9f, 0.1f}, {0.5f, 0.2f}, {1, 0.05f}};
  kernels.convolve(tile, {weights.data(), 4, true}, in.data(), kLanes);
  kernels.recur(tile, {&weights[0], &weights[kDim], in.data(), kLanes, out.data(), kLanes, gates, kDim, corrects, 0.3f});
  return out;
}

std::optional<std::string> first_mismatch(const Kernels& kernels) {
  std::optional<std::string> mismatch;
  float tolerance = 1e-4f;
  const auto compare = [&](const std::string& what, auto run, auto... arguments) {
    const Values tested = run(kernels, arguments...), twin = run(kPortable, arguments...);
    for (size_t i = 0; i < twin.size() && !mismatch; i++)
      if (!(std::abs(tested[i] - twin[i]) <= tolerance * (1 + std::abs(twin[i]))))
        mismatch = what + " gave " + std::to_string(tested[i]) + " for " + std::to_string(twin[i]);
  };
  const auto compare_matmul = [&](Dtype stored, Dtype dtype, int inputs) {
    for (int outputs : {kOutputs, kLanes}) compare(std::string("a matmul in ") + kDtypeNames[int(dtype)], multiplied, stored, dtype, inputs, outputs);
  };
  for (int width : {1, 15, 131}) compare("an operation on a row", rowwise, width);
  for (Dtype stored : {Dtype::bfloat16, Dtype::float16, Dtype::float32})
    for (Dtype dtype : {Dtype::int8, Dtype::int8_rotated, Dtype::int8_bounded, stored}) compare_matmul(stored, dtype, 67);
  for (int block = int(Dtype::q8_0); block < kDtypes; block++) compare_matmul(Dtype(block), Dtype(block), 64);
  for (bool corrects : {false, true}) compare("a recurrent layer", recurred, corrects);
  for (KvDtype dtype : {KvDtype::float16, KvDtype::float32, KvDtype::k16v8}) {
    if (dtype == KvDtype::k16v8) tolerance = 1e-2f;  // a weight may round to the next of its 255 steps
    compare("attention", attended, 64, dtype, 0, 0);
    compare("attention in a window", attended, 24, dtype, 19, 0);
    compare("attention without a mask", attended, 2, dtype, 0, 9);
  }
  return mismatch;
}

}  // namespace

KernelChoice first_like_portable(const std::vector<const Kernels*>& candidates) {
  std::vector<std::string> mismatches;
  for (const Kernels* kernels : candidates) {
    const auto mismatch = first_mismatch(*kernels);
    if (!mismatch) return {kernels, mismatches};
    mismatches.push_back(kernels->name + (": " + *mismatch));
  }
  return {&kPortable, mismatches};
}

}  // namespace ferrule
