#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "processor.h"

namespace ferrule {

// Some columns of a buffer that has one row per token.
struct Columns { int buffer, offset, width; };

// One layer's part of each page: [KV head][keys, values].
struct KvLayer {
  char* first_page;
  size_t page_bytes;
  int pages, heads, dim;
  KvDtype dtype;
  bool slides;  // its pages are those in `Batch::window_pages`

  static size_t head_bytes(int dim, KvDtype dtype) {
    if (dtype == KvDtype::k16v8) return integer_head_bytes(dim);
    return size_t(dim + pad_to_lanes(dim)) * kLanes * (dtype == KvDtype::float16 ? sizeof(Half) : sizeof(float));
  }
  HeadCache head(int index) const { return {first_page + index * head_bytes(dim, dtype), page_bytes, dtype, dim}; }
};

// What a recurrent layer keeps for one sequence: the last inputs of a convolution, and then a memory for each head.
struct StateShape {
  int channels, taps, heads, key_dim, value_dim;

  size_t convolution_floats() const { return size_t(pad_to_lanes(channels)) * (taps - 1); }
  size_t floats() const { return convolution_floats() + size_t(heads) * key_dim * pad_to_lanes(value_dim); }
};

// One layer's part of each slot.
struct StateLayer {
  float* first_slot;
  size_t slot_floats;
  int slots;
  StateShape shape;
};

// The rows from the last span's end to `end` take the state in one slot, or zeros for -1, and leave it in another or the same.
struct StateSpan { int end, from, to; };

// With `strengths`, a value replaces that share of what its key recalls: the delta rule. Without, it is added, times its step.
struct MemoryColumns {
  Columns queries, keys, values, steps;
  std::optional<Columns> strengths;
};

// A head's step is softplus(its column + step_bias), within the limits, and its memory fades by exp(-step * rate).
struct MemoryWeights {
  std::vector<float> rates, step_bias, skip;  // `skip` times a value is added to what is read
  float least_step, most_step;
};

// Adds up(down(input)) to some columns of a matmul's output. Both matrices are float32.
struct LowRank { Matrix down, up; int offset; };

// A LoRA adapter: its updates at each site that `Program::adapt` has marked.
struct Adapter { std::vector<std::vector<LowRank>> sites; };

constexpr int kMostRank = 512;

// Feed-forwards with a SiLU gate. A row goes through those with its highest scores, weighted by the scores' softmax.
struct Experts {
  std::vector<Matrix> gate_up, down;
  int per_row;
  bool renormalize;  // the weights of a row's experts add up to 1
  float scale;
};

constexpr int kAxes = 3;  // of a row's coordinates

// The rows of one step. A sequence's rows are adjacent and ascending.
struct Batch {
  std::vector<int32_t> tokens, positions;  // a token of -1 - i stands for row i of `vectors`
  std::vector<int32_t> tables;   // per row, where its sequence's pages start in `pages`
  std::vector<int32_t> pages;
  std::vector<int32_t> outputs;  // the rows whose result is wanted, ascending
  std::vector<const Adapter*> adapters;  // per row, null for the base model; or empty
  std::vector<std::vector<int32_t>> lookups;  // each has an index per row, for `Program::add_rows`
  std::vector<int32_t> window_pages;  // as `pages`, for the layers that slide
  std::vector<StateSpan> spans;  // of all the rows, if any layer is recurrent
  std::vector<int32_t> horizons;  // per row, the newest position that it sees, which is among the rows; or empty for its own
  std::vector<int32_t> coordinates;  // [row][kAxes], what turns its queries and keys; or empty for its position on each axis
  const float* vectors = nullptr;
  int vector_count = 0, vector_width = 0;

  int rows() const { return int(positions.size()); }
};

// A list of operations, recorded once and replayed for each step. It borrows weights and cache.
class Program {
 public:
  explicit Program(Processor& processor);

  // Says where a layer's keys and values are, before any operation on them.
  void place_kv(int layer, const KvLayer& kv);
  void place_state(int layer, const StateLayer& state);
  Columns buffer(int width);
  // Writes `scale` times each token's row. The batch's vectors stand in for rows of the first table, and zeros for another's.
  void embed(const Matrix& table, Columns out, float scale);
  // Adds to each row the row of `table` that the batch's lookup of this number names.
  void add_rows(std::vector<float> table, int lookup, Columns out);
  // Normalises each run of weight.size() columns by itself.
  void rms_norm(Columns in, std::vector<float> weight, float epsilon, Columns out);
  void layer_norm(Columns in, std::vector<float> weight, std::vector<float> bias, float epsilon, Columns out);
  // Writes scale * (matrix * in + bias) to `out`, or adds it.
  void matmul(Columns in, const Matrix& matrix, std::vector<float> bias, Columns out, bool accumulate, float scale);
  // Marks the next site, where each row's adapter adds its updates of `in` to `out`. Returns the site's number.
  int adapt(Columns in, Columns out);
  // Gives `adapter` an update at a site. It borrows the matrices.
  void attach(Adapter& adapter, int site, const LowRank& update) const;
  // Adds what each row's experts make of `in` to `out`. It overwrites `scores`, and borrows the matrices.
  void add_experts(Columns in, Columns scores, Experts experts, Columns out);
  void scale(Columns columns, float factor);
  // By the factor of the `span` positions that a row is among. The last factor holds from there on.
  void scale_by_position(Columns columns, int span, std::vector<float> factors);
  void add(Columns in, Columns out, float scale);
  void gelu(Columns columns);
  void relu(Columns columns);
  void tanh(Columns columns);
  void swiglu(Columns gate, Columns up, Columns out);
  void geglu(Columns gate, Columns up, Columns out);
  void sigmoid_gate(Columns gate, Columns up, Columns out);
  void linear_gate(Columns gate, Columns up, Columns out);
  // Deals the runs of `width` columns to `first` and `second` in turn.
  void unzip(Columns in, int width, Columns first, Columns second);
  // Writes the cosines and then the sines of each row's position times `frequencies`.
  // If that holds several sets of them, the batch's first lookup names each row's.
  // With `axes`, each frequency takes the row's coordinate on its own axis.
  void angles(std::vector<float> frequencies, Columns out, std::vector<int32_t> axes);
  // Turns as many of each head's first columns as there are angles.
  void rotate(Columns heads, Columns angles, int head_dim);
  void store_kv(Columns keys, Columns values, int layer);
  // Scores are multiplied by `scale`, or else divided by the root of a head's size.
  // Unless it is `causal`, a row also sees the later rows of its sequence.
  void attend(Columns queries, int layer, int window, Columns out, std::optional<float> scale, bool causal);
  // In place, each channel by its own weights, [channel][tap], over this row and those before it.
  void convolve(Columns columns, int layer, std::vector<float> weights, std::vector<float> bias, bool silu);
  // Each row writes its values to the layer's memory under its keys, and then reads it by its queries.
  void recur(const MemoryColumns& in, int layer, MemoryWeights weights, Columns out);
  // From here on, only the batch's output rows are computed. `live` is what later operations read.
  void keep_output_rows(std::vector<Columns> live);

  // Writes `result` for each output row to `out`.
  void run(Batch batch, Columns result, float* out);

  Processor& processor;

 private:
  using RowOperation = std::function<void(RowRange)>;

  struct Buffer {
    int width;
    size_t stride;
    std::vector<float> storage;
    float* data;
  };

  float* at(Columns columns, int row) const { return buffers_[columns.buffer].data + row * stride(columns) + columns.offset; }
  size_t stride(Columns columns) const { return buffers_[columns.buffer].stride; }
  RowRange all_rows() const { return {0, batch_.rows()}; }
  // Adds an operation in which no row reads another, to the stage that the last such operations form.
  void add_to_stage(RowOperation operation);
  template <class Body> void add_for_each_row(Body body) {
    add_to_stage([=, this](RowRange rows) { processor.for_rows(rows, body); });
  }
  void run_stage(const std::vector<RowOperation>& stage);
  void expect(Columns columns, int width) const;
  void check(const Batch& batch) const;
  void in_place(void (*kernel)(float*, int), Columns columns);
  void gated(void (*kernel)(const float*, const float*, int, float*), Columns gate, Columns up, Columns out);
  void check_spans(const Batch& batch) const;
  const StateLayer& state_of(int layer) const;
  const KvLayer& kv_of(int layer) const;
  const int32_t* pages_of(const KvLayer& kv, int row) const;
  void run_attention(Columns queries, const KvLayer& kv, int window, float scale, bool causal, Columns out);
  void run_adapters(int site, RowRange rows);
  void run_experts(Columns in, Columns scores, const Experts& experts, Columns out);

  std::map<int, KvLayer> kv_layers_;
  std::map<int, StateLayer> state_layers_;
  std::vector<MemoryGate> memory_gates_;  // [head][row]
  int vocabulary_ = 0, hidden_ = 0;
  std::vector<std::pair<Columns, Columns>> sites_;
  std::vector<std::pair<int, int>> lookups_;  // each one's number, and the rows of its table
  Batch batch_;
  std::vector<int32_t> lengths_;  // per row, where its sequence ends in this step
  std::vector<Buffer> buffers_;
  std::vector<std::function<void()>> operations_;
  std::map<size_t, std::vector<RowOperation>> stages_;  // by their place among the operations
  std::vector<std::vector<float>> scratch_;  // per thread
  std::vector<float> expert_rows_;
  std::vector<char> expert_blocks_;
};

void require(bool condition, const char* what);

}  // namespace ferrule
