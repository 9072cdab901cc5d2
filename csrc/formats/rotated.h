// Weights and activations of 8 bits, each with a scale for every 64 inputs. Both are first turned by the same Hadamard
// matrix, which leaves their product as it was and spreads an outlier over its whole group.

constexpr float kHadamardNorm = 1.f / 8;

// The steps of the transform that pair whole vectors.
template <int Size> FERRULE_INLINE void butterflies(Floats (&values)[Size]) {
  for (int distance = 1; distance < Size; distance *= 2) {
    for (int i = 0; i < Size; i++) {
      if (i & distance) continue;
      const Floats a = values[i], b = values[i + distance];
      values[i] = a + b, values[i + distance] = a - b;
    }
  }
}

// The steps that pair lanes.
template <int Distance = 1> FERRULE_INLINE Floats lane_butterflies(Floats values) {
  float signs[kLanes];
  FERRULE_UNROLL for (int i = 0; i < kLanes; i++) signs[i] = i & Distance ? -1 : 1;
  values = fma(values, load(signs), exchanged<Distance>(values));
  if constexpr (2 * Distance < kLanes) return lane_butterflies<2 * Distance>(values);
  return values;
}

// Turns up to 64 values, as if zeros followed them. Turning twice gives them back.
FERRULE_INLINE void turn(const float* from, int count, Floats (&values)[kGroup / kLanes]) {
  FERRULE_UNROLL for (int i = 0; i < kGroup / kLanes; i++)
    values[i] = lane_butterflies(load_some(from + i * kLanes, count - i * kLanes) * splat(kHadamardNorm));
  butterflies(values);
}

#ifdef FERRULE_TILE_REGISTERS
#include "../isa/amx/matmul.h"
using RotatedGroups = InTileRegisters<Grouped<Scaled<8, 128, kGroup>>>;
#else
using RotatedGroups = Grouped<Scaled<8, 128, kGroup>>;
#endif

// What becomes 127 steps: the largest value in the group.
struct FullRange {
  FERRULE_INLINE static Floats weights_peak(const Floats (&columns)[kGroup]) {
    Floats peak = splat(0);
    for (const Floats& column : columns) peak = max(peak, magnitude(column));
    return peak;
  }
  FERRULE_INLINE static float inputs_peak(const Floats (&values)[kGroup / kLanes]) { return peak_of(values); }
};

template <class Groups, class Range> struct RotatedInto : Groups {
  using Span = typename Groups::Span;

  static int source_inputs(Dtype source, size_t row_bytes) { return float_inputs(source, row_bytes); }

  // Returns false if the weights are too large for a float16 scale.
  static bool round_weights(Floats (&columns)[kGroup], Span& span) {
    butterflies(columns);
    const Floats peak = Range::weights_peak(columns);
    if (!(max_of(peak) < kLargestWeight)) return false;
    const Floats inverse = write_scales(peak, span.header.scales);
    for (int q = 0; q < Groups::kQuads; q++) {
      int8_t steps[4][kLanes];
      for (int i = 0; i < 4; i++) store(steps[i], steps_of(columns[4 * q + i], inverse));
      for (int lane = 0; lane < kLanes; lane++) {
        const auto byte = [&](int i) { return uint32_t(steps[i][lane] + 128) << 8 * i; };
        span.groups[0].lines[q][lane] = byte(0) | byte(1) | byte(2) | byte(3);
      }
    }
    return true;
  }

  static bool pack_panel(const char* source, Dtype source_dtype, int rows, int inputs, char* panel) {
    bool fits = true;
    const bool finite = for_float_groups(source, source_dtype, rows, inputs, [&](int first, int, const auto* columns, Floats) {
      Floats values[kGroup];
      for (int i = 0; i < kGroup; i++) values[i] = load(columns[i]) * splat(kHadamardNorm);
      fits &= round_weights(values, reinterpret_cast<Span*>(panel)[first / kGroup]);
    });
    return finite && fits;
  }

  static void unpack_row(const char* panel, int lane, int inputs, float* out) {
    for (int first = 0; first < inputs; first += kGroup) {
      float turned[kGroup];
      Floats values[kGroup / kLanes];
      Groups::unpack_span(reinterpret_cast<const Span*>(panel)[first / kGroup], lane, turned);
      turn(turned, kGroup, values);
      for (int i = 0; i < least(kGroup, inputs - first); i += kLanes) store_some(out + first + i, inputs - first - i, values[i / kLanes]);
    }
  }

  static void prepare_row(const Block& block, int row, int inputs) {
    // Each step of a group waits for the one before, so several groups take each step together.
    constexpr int kAtOnce = 8;
    const Block own = block;  // a copy, which the compiler need not read again after each store
    const float* in = own.floats + row * own.stride;
    for (int first = 0, groups = ceil_div(inputs, kGroup); first < groups; first += kAtOnce) {
      const int count = least(kAtOnce, groups - first);
      Floats values[kAtOnce][kGroup / kLanes];
      float peaks[kAtOnce];
      _Pragma("GCC unroll 1") for (int g = 0; g < count; g++) {
        const int start = (first + g) * kGroup;
        start + kGroup <= inputs ? turn(in + start, kGroup, values[g]) : turn(in + start, inputs - start, values[g]);
      }
      _Pragma("GCC unroll 1") for (int g = 0; g < count; g++) peaks[g] = Range::inputs_peak(values[g]);
      _Pragma("GCC unroll 1") for (int g = 0; g < count; g++) Groups::prepare_group(values[g], peaks[g], own, row, first + g);
    }
  }
};

using Rotated = RotatedInto<RotatedGroups, FullRange>;
