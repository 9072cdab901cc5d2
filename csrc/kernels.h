// The data layouts, and the table of kernels that each instruction set fills in.
//
// Files in isa/ are compiled with their own flags. They must not instantiate library templates:
// the linker could pick such a copy for code that runs on an older processor.
#pragma once

#include <cstddef>
#include <cstdint>

// Compact code builds quickly and has no assembly. The portable kernels and the emulated tests ask for it.
#ifdef FERRULE_COMPACT
#define FERRULE_ALWAYS_INLINE
#define FERRULE_UNROLL _Pragma("GCC unroll 1")
#else
#define FERRULE_ALWAYS_INLINE __attribute__((always_inline))
#define FERRULE_UNROLL _Pragma("GCC unroll 16")
#endif
#define FERRULE_INLINE inline FERRULE_ALWAYS_INLINE

namespace ferrule {

constexpr int kLanes = 16;       // outputs in a weight panel, and tokens in a KV page
constexpr int kStreams = 4;      // the most panels that are read side by side
constexpr int kBlockRows = 96;   // rows that pass over a panel together; their inputs stay in L2

// GGUF's block types come last.
enum class Dtype { int8, bfloat16, float16, float32, int8_rotated, int8_bounded,
                   q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, q3_k, q2_k, mxfp4 };
constexpr const char* kDtypeNames[] = {"int8", "bfloat16", "float16", "float32", "int8_rotated", "int8_bounded",
                                       "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k", "iq4_nl",
                                       "iq4_xs", "q3_k", "q2_k", "mxfp4"};
constexpr int kDtypes = sizeof kDtypeNames / sizeof *kDtypeNames;

struct Half { uint16_t bits; };
struct BFloat16 { uint16_t bits; };

// Panels of 16 outputs, one after another. The file in formats/ that `dtype` names lays out each panel.
struct Matrix {
  const char* data;
  Dtype dtype;
  int outputs, inputs;
  size_t panel_bytes;
};

// At most kBlockRows input rows: as floats, and as the weights' format has prepared them.
struct Block {
  int rows;
  const float* floats;
  size_t stride;
  void* prepared;
};

struct Destination {
  float* data;
  size_t stride;
  const float* bias;  // or null
  bool accumulate;
  float scale = 1;  // of the product and the bias
};

enum class KvDtype { float16, float32, k16v8 };

// One KV head of one layer. In a page of floats, keys are [dim][16 tokens], and are followed by values,
// [dim / 16][16 tokens][16]. ops/integer_attention.h lays out a page of k16v8.
struct HeadCache {
  char* first_page;
  size_t page_bytes;
  KvDtype dtype;
  int dim;
};

// The query heads that share one KV head, for a few rows of one sequence.
struct Queries {
  const float* data;
  size_t stride;
  float* out;
  size_t out_stride;
  int rows, heads;
  const int32_t* positions;  // ascending
  const int32_t* pages;
  int window;  // 0 sees everything
  float scale;  // of the scores
  const int32_t* horizons;  // per row, the newest position that it sees; they do not descend
};

// Sixteen columns of a recurrent state, before some rows of a sequence and after them. The two may be the same memory.
struct StateTile {
  const float* before;
  float* after;
  int rows, columns;
};

constexpr int kMostTaps = 16;

struct Convolution {
  const float* weights;  // [tap][16], and then the bias
  int taps;
  bool silu;
};

struct MemoryGate { float decay, strength; };

// What one head's rows write to a tile of its memory, and read.
struct MemoryRows {
  const float *queries, *keys, *values;
  size_t stride;
  float* out;
  size_t out_stride;
  const MemoryGate* gates;  // per row
  int key_dim;
  bool corrects;  // what a key already recalls is taken from its value
  float skip;     // times a value, it is added to what is read
};

// What a weight format can do. Its layout is the same on every instruction set.
struct Format {
  size_t (*panel_bytes)(int inputs);
  // The weights in a checkpoint's row of this type and size, or 0 if the format cannot be packed from that type.
  int (*source_inputs)(Dtype source, size_t row_bytes);
  // Returns false if a weight is not finite or is too large to scale.
  bool (*pack_panel)(const char* source, Dtype source_dtype, int rows, int inputs, char* panel);
  void (*unpack_row)(const char* panel, int lane, int inputs, float* out);
  // The room that Block::prepared needs. With 0 the format reads the floats, and no row has to be prepared.
  size_t (*prepared_bytes)(int rows, int inputs);
  void (*prepare_row)(const Block&, int row, int inputs);
  int (*most_panels)(int rows);  // that multiply_panels takes at once
  void (*multiply_panels)(const Matrix&, const int* panels, int count, const Block&, const Destination&);
};

struct Kernels {
  const char* name;
  Dtype eight_bits;  // the fastest of the formats that round floats to 8 bits
  const Format& (*format)(Dtype);
  void (*rms_norm)(const float* in, const float* weight, int width, float epsilon, float* out);
  void (*layer_norm)(const float* in, const float* weight, const float* bias, int width, float epsilon, float* out);
  void (*gelu)(float* values, int width);
  void (*tanh)(float* values, int width);
  void (*swiglu)(const float* gate, const float* up, int width, float* out);
  void (*geglu)(const float* gate, const float* up, int width, float* out);
  void (*add_scaled)(const float* in, float factor, int width, float* out);
  void (*rotate)(float* head, const float* cosines, const float* sines, int half);
  void (*store_kv)(const HeadCache&, int page, int slot, const float* key, const float* value);
  // `scratch` holds attention_floats.
  void (*attend)(const HeadCache&, const Queries&, float* scratch);
  void (*sigmoid_gate)(const float* gate, const float* up, int width, float* out);
  void (*linear_gate)(const float* gate, const float* up, int width, float* out);
  void (*convolve)(const StateTile&, const Convolution&, float* values, size_t stride);
  void (*recur)(const StateTile&, const MemoryRows&);
  float (*maximum)(const float* values, int count);
  // Writes exp((value - top) * scale), and returns the sum.
  float (*exponentiate)(const float* values, int count, float top, float scale, float* out);
};

static constexpr int ceil_div(int value, int unit) { return (value + unit - 1) / unit; }
static constexpr int pad_to_lanes(int value) { return ceil_div(value, kLanes) * kLanes; }
constexpr int kIntegerPageHeader = 3 * kLanes * sizeof(float), kMostIntegerDim = 1024;
static constexpr size_t integer_head_bytes(int dim) { return kIntegerPageHeader + 3 * kLanes * pad_to_lanes(dim); }
static constexpr size_t attention_floats(int queries, int dim, int context) {
  return size_t(pad_to_lanes(queries)) * (2 * pad_to_lanes(dim) + pad_to_lanes(context) + 8 * kLanes);
}
// Few rows wait for memory, and one stream of reads gets only 70% of its bandwidth.
static constexpr int streams_for(int rows) { return rows == 1 ? kStreams : rows <= 3 ? 2 : 1; }
static constexpr const char* panel_of(const Matrix& matrix, int panel) { return matrix.data + panel * matrix.panel_bytes; }

}  // namespace ferrule
