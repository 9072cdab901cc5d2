// Plain C++ for any processor, and the twin that the other instruction sets are tested against.

// Sixteen scalars for each vector, all unrolled, would take a minute to compile.
#define FERRULE_COMPACT
#include "../kernels.h"

namespace ferrule {
namespace {

constexpr int kTileRows = 2;
constexpr Dtype kEightBits = Dtype::int8;

struct Floats { float lanes[kLanes]; };
struct Pairs { int16_t lanes[2 * kLanes]; };
using Vector = uint32_t;

#include "words.h"

template <class To, class From> To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class Lane> FERRULE_INLINE Floats each(Lane lane) {
  Floats result;
  for (int i = 0; i < kLanes; i++) result.lanes[i] = lane(i);
  return result;
}

// Adding 1.5 * 2^23 leaves no room for a fraction. Good below 2^22.
float nearest(float x) { return x + 0x1.8p23f - 0x1.8p23f; }

float to_float(Half half) {
  const uint32_t magnitude = uint32_t(half.bits & 0x7fff) << 13, sign = uint32_t(half.bits & 0x8000) << 16;
  const uint32_t finite = same_bits<uint32_t>(same_bits<float>(magnitude) * 0x1p112f);
  return same_bits<float>(sign | finite | (magnitude >= 0x7c00u << 13 ? 0x7f800000u : 0u));
}

// For values within float16's range.
Half to_half(float value) {
  const uint32_t bits = same_bits<uint32_t>(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude < 0x38800000) return {uint16_t(sign | uint32_t(nearest(same_bits<float>(magnitude) * 0x1p24f)))};
  return {uint16_t(sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13)};
}

Floats splat(float value) { return each([&](int) { return value; }); }
Floats load(const float* from) { return each([&](int i) { return from[i]; }); }
Floats load(const Half* from) { return each([&](int i) { return to_float(from[i]); }); }
Floats load(const BFloat16* from) { return each([&](int i) { return same_bits<float>(uint32_t(from[i].bits) << 16); }); }
Floats load(const int8_t* from) { return each([&](int i) { return float(from[i]); }); }
void store(float* to, Floats x) { for (float lane : x.lanes) *to++ = lane; }
void store(Half* to, Floats x) { for (float lane : x.lanes) *to++ = to_half(lane); }
void store(int16_t* to, Floats x) { for (float lane : x.lanes) *to++ = int16_t(same_bits<uint32_t>(lane + 0x1.8p23f)); }
void store(int8_t* to, Floats x) { for (float lane : x.lanes) *to++ = int8_t(same_bits<uint32_t>(lane + 0x1.8p23f)); }
void store(uint8_t* to, Floats x) { for (float lane : x.lanes) *to++ = lane < 255 ? uint8_t(nearest(lane)) : 255; }

Floats operator+(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] + b.lanes[i]; }); }
Floats operator-(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] - b.lanes[i]; }); }
Floats operator*(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] * b.lanes[i]; }); }
Floats operator/(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] / b.lanes[i]; }); }
// Both return `b` when `a` is NaN, in every instruction set.
Floats min(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] < b.lanes[i] ? a.lanes[i] : b.lanes[i]; }); }
Floats max(Floats a, Floats b) { return each([&](int i) { return a.lanes[i] > b.lanes[i] ? a.lanes[i] : b.lanes[i]; }); }
Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
Floats nearest(Floats x) { return each([&](int i) { return nearest(x.lanes[i]); }); }
Floats times_power_of_two(Floats x, Floats whole) {
  return each([&](int i) { return x.lanes[i] * same_bits<float>((same_bits<uint32_t>(whole.lanes[i] + 0x1.8p23f) + 127) << 23); });
}
Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  return each([&](int i) { return x.lanes[i] > limit.lanes[i] ? value.lanes[i] : 0.f; });
}
// Each lane changes places with the one at this distance, a power of two.
template <int Distance> Floats exchanged(Floats x) { return each([&](int i) { return x.lanes[i ^ Distance]; }); }

Floats to_floats(const Words& sums) { return each([&](int i) { return float(int32_t(sums.parts[i])); }); }
Words whole_numbers(Floats x) { return by_part([&](int i) { return same_bits<uint32_t>(x.lanes[i] + 0x1.8p23f) - same_bits<uint32_t>(0x1.8p23f); }); }
// Adds the products of two pairs of 16 bits.
Vector dot_shorts(Vector sums, Vector a, Vector b) { return sums + Vector(int16_t(a) * int16_t(b)) + Vector(int16_t(a >> 16) * int16_t(b >> 16)); }
Vector look_up(const uint8_t (&table)[16], Vector codes) {
  Vector found = 0;
  for (int shift = 0; shift < 32; shift += 8) found |= Vector(table[codes >> shift & 15]) << shift;
  return found;
}
Pairs load_pairs(const int8_t* from) {
  Pairs pairs;
  for (int16_t& lane : pairs.lanes) lane = *from++;
  return pairs;
}
void add_products(Words& sums, const Pairs& weights, const int16_t* two_inputs) {
  for (int i = 0; i < kLanes; i++)
    sums.parts[i] += weights.lanes[2 * i] * two_inputs[0] + weights.lanes[2 * i + 1] * two_inputs[1];
}

__attribute__((noinline)) Words group_sums(const Words* quads, int count, const int8_t* steps, int32_t start) {
  Words sums = by_part([&](int) { return start; });
  for (int q = 0; q < count; q++, steps += 4) {
    const uint8_t* codes = reinterpret_cast<const uint8_t*>(quads + q);
    for (int i = 0; i < kLanes; i++, codes += 4)
      sums.parts[i] += codes[0] * steps[0] + codes[1] * steps[1] + codes[2] * steps[2] + codes[3] * steps[3];
  }
  return sums;
}

// One group of a panel, with codes of this many bits, to be multiplied by a block's rows.
template <int Bits, int Quads> struct CodeTile {
  static constexpr int kMostRows = 1;  // it must also take the powers of two below this

  const Words* quads;

  CodeTile(const Words (&codes)[Quads], int /* rows */) : quads(codes) {}

  // Calls emit(row, sums) with the exact sum of codes times steps, plus the row's start.
  // Calls fetch(quad) for each quad on the way, which asks memory for later weights.
  template <int Rows, class Input, class Fetch, class Emit>
  void multiply(const Input* rows, Fetch fetch, Emit emit) const {
    for (int q = 0; q < Quads; q++) fetch(q);
    emit(0, group_sums(quads, Quads, rows->steps, rows->start));
  }
};

#include "../ops/all.h"

}  // namespace

extern const Kernels kPortable = kernels_named("portable");

}  // namespace ferrule
