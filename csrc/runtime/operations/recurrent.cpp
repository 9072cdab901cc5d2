// Operations on the state of recurrent layers.
//
// A task owns some columns of the state in every slot, and takes them through the batch's spans in order. So a span
// may start from what an earlier one has left, be it another sequence's.
#include "../program.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace ferrule {

constexpr int kConvolvedTilesPerTask = 16;

void Program::place_state(int layer, const StateLayer& state) {
  require(state_layers_.emplace(layer, state).second, "the layer has its slots already");
}

const StateLayer& Program::state_of(int layer) const {
  require(state_layers_.contains(layer), "the layer has no recurrent state");
  return state_layers_.at(layer);
}

void Program::check_spans(const Batch& batch) const {
  int rows = 0, slots = INT_MAX;
  for (const auto& [layer, state] : state_layers_) slots = std::min(slots, state.slots);
  for (const StateSpan& span : batch.spans) {
    require(span.end > rows, "spans must ascend");
    require(span.from >= -1 && span.from < slots && span.to >= 0 && span.to < slots, "no such slot");
    rows = span.end;
  }
  require(state_layers_.empty() || rows == batch.rows(), "the spans do not cover the rows");
}

// Calls body(tile, first row) for each span, with the `floats` of state that begin at `offset`.
template <class Body>
static void for_spans(const Batch& batch, const StateLayer& state, size_t offset, int floats, int columns, const Body& body) {
  int row = 0;
  for (const StateSpan& span : batch.spans) {
    float* after = state.first_slot + span.to * state.slot_floats + offset;
    if (span.from < 0) std::fill_n(after, floats, 0.f);
    const float* before = span.from < 0 ? after : state.first_slot + span.from * state.slot_floats + offset;
    body(StateTile{before, after, span.end - row, std::min(columns, kLanes)}, row);
    row = span.end;
  }
}

void Program::convolve(Columns columns, int layer, std::vector<float> weights, std::vector<float> bias, bool silu) {
  const StateLayer state = state_of(layer);
  const int channels = state.shape.channels, taps = state.shape.taps, tiles = ceil_div(channels, kLanes);
  expect(columns, channels);
  require(weights.size() == size_t(channels) * taps && int(bias.size()) == channels, "the weights do not fit");
  std::vector<float> tiled(size_t(tiles) * (taps + 1) * kLanes);
  for (int channel = 0; channel < channels; channel++)
    for (int tap = 0; tap <= taps; tap++)
      tiled[(size_t(channel / kLanes) * (taps + 1) + tap) * kLanes + channel % kLanes] = tap < taps ? weights[size_t(channel) * taps + tap] : bias[channel];
  operations_.push_back([=, this] {
    processor.pool.run(ceil_div(tiles, kConvolvedTilesPerTask), [&](int task, int) {
      for (int index = task * kConvolvedTilesPerTask; index < std::min(tiles, (task + 1) * kConvolvedTilesPerTask); index++) {
        const Convolution filter{tiled.data() + size_t(index) * (taps + 1) * kLanes, taps, silu};
        const int floats = (taps - 1) * kLanes, column = index * kLanes;
        for_spans(batch_, state, size_t(index) * floats, floats, channels - column, [&](const StateTile& tile, int row) {
          processor.kernels.convolve(tile, filter, at(columns, row) + column, stride(columns));
        });
      }
    });
  });
}

static float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

void Program::recur(const MemoryColumns& in, int layer, MemoryWeights weights, Columns out) {
  const StateLayer state = state_of(layer);
  const int heads = state.shape.heads, key_dim = state.shape.key_dim, value_dim = state.shape.value_dim;
  require(heads > 0, "the layer has no memory");
  const int key_heads = in.keys.width / key_dim, tiles = ceil_div(value_dim, kLanes);
  require(key_heads > 0 && heads % key_heads == 0, "the keys do not divide the heads");
  for (Columns columns : {in.queries, in.keys}) expect(columns, key_heads * key_dim);
  for (Columns columns : {in.values, out}) expect(columns, heads * value_dim);
  for (Columns columns : {in.steps, in.strengths.value_or(in.steps)}) expect(columns, heads);
  require(in.queries.buffer == in.values.buffer && in.keys.buffer == in.values.buffer, "the inputs lie in different buffers");
  for (const auto* each : {&weights.rates, &weights.step_bias, &weights.skip}) require(int(each->size()) == heads, "the weights do not fit");
  operations_.push_back([=, this] {
    const size_t rows = batch_.rows();
    memory_gates_.resize(rows * heads);
    processor.for_rows(all_rows(), [&](int row) {
      for (int head = 0; head < heads; head++) {
        const float raw = softplus(at(in.steps, row)[head] + weights.step_bias[head]);
        const float step = std::min(std::max(raw, weights.least_step), weights.most_step), fading = step * weights.rates[head];
        const float strength = in.strengths ? 1 / (1 + std::exp(-at(*in.strengths, row)[head])) : step;
        memory_gates_[head * rows + row] = {fading > 40 ? 0 : std::exp(-fading), strength};  // subnormal products are slow
      }
    });
    processor.pool.run(heads * tiles, [&](int task, int) {
      const int head = task / tiles, within = task % tiles * kLanes, floats = key_dim * kLanes;
      const int key = head / (heads / key_heads) * key_dim, value = head * value_dim + within;
      const size_t offset = state.shape.convolution_floats() + size_t(task) * floats;
      for_spans(batch_, state, offset, floats, value_dim - within, [&](const StateTile& tile, int row) {
        processor.kernels.recur(tile, {at(in.queries, row) + key, at(in.keys, row) + key, at(in.values, row) + value, stride(in.values),
                                       at(out, row) + value, stride(out), &memory_gates_[head * rows + row], key_dim,
                                       in.strengths.has_value(), weights.skip[head]});
      });
    });
  });
}

}  // namespace ferrule
