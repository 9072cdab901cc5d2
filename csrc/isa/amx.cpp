// AVX-512 with VNNI, and AMX's tile registers for 16 rows or more.
#include <immintrin.h>

#include <type_traits>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "avx512_vnni.h"

constexpr int kRegisterRows = 16;

struct alignas(64) RegisterShapes {
  uint8_t palette, unused[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

// Registers 0 and 1 hold sums, 2 and 3 the inputs of as many rows, and 4 the codes, whose layout is AMX's own.
template <int Bits, int Quads> struct AmxTile : DotTile<Bits, Quads> {
  static constexpr int kMostRows = 2 * kRegisterRows;
  static constexpr RegisterShapes kShapes{
      1, {}, {sizeof(Words), sizeof(Words), 4 * Quads, 4 * Quads, sizeof(Words)}, {kRegisterRows, kRegisterRows, kRegisterRows, kRegisterRows, Quads}};

  // For each call, since another library on this thread may shape the registers in between.
  struct Setup {
    const bool used;
    explicit Setup(int rows) : used(rows >= kRegisterRows) { if (used) _tile_loadconfig(&kShapes); }
    ~Setup() { if (used) _tile_release(); }
  };

  FERRULE_INLINE AmxTile(const Words (&codes)[Quads], int rows) : DotTile<Bits, Quads>(codes, rows) {
    if (rows < kRegisterRows) return;
    Words lines[Quads];
    FERRULE_UNROLL for (int q = 0; q < Quads; q++) lines[q] = codes[q];
    asm volatile("" : : "r"(lines) : "memory");  // GCC's intrinsics do not tell it which memory they touch
    _tile_loadd(4, lines, sizeof(Words));
    asm volatile("" ::: "memory");
  }

  template <int Rows, class Input, class Fetch, class Emit>
  FERRULE_INLINE void multiply(const Input* rows, Fetch fetch, Emit emit) const {
    if constexpr (Rows < kRegisterRows) {
      DotTile<Bits, Quads>::template multiply<Rows>(rows, fetch, emit);
    } else {
      Words sums[Rows];
      _tile_zero(0);
      _tile_loadd(2, rows->steps, sizeof(Input));
      _tile_dpbsud(0, 2, 4);
      if constexpr (Rows > kRegisterRows) {
        _tile_zero(1);
        _tile_loadd(3, rows[kRegisterRows].steps, sizeof(Input));
        _tile_dpbsud(1, 3, 4);
      }
      FERRULE_UNROLL for (int q = 0; q < Quads; q++) fetch(q);
      _tile_stored(0, sums, sizeof(Words));
      if constexpr (Rows > kRegisterRows) _tile_stored(1, sums + kRegisterRows, sizeof(Words));
      asm volatile("" : : "r"(sums) : "memory");
      _Pragma("GCC unroll 4") for (int r = 0; r < Rows; r++) emit(r, Words{{sums[r].parts[0] + repeated(&rows[r].start)}});
    }
  }
};

// With a group of 16 inputs, moving the sums would take longer than multiplying.
template <int Bits, int Quads> using CodeTile = std::conditional_t<(Quads > 4), AmxTile<Bits, Quads>, DotTile<Bits, Quads>>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAmx = kernels_named("amx");

}  // namespace ferrule
