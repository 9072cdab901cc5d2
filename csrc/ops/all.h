// Every kernel, written once over the vector types of the including file.

#include "common.h"

#include "matmul.h"
#include "packing.h"
#include "rowwise.h"

#include "attention.h"

constexpr Kernels kernels_named(const char* name) {
  return {name, pack_panel, unpack_row, quantize_row, multiply_panels, rms_norm,
          swiglu, rotate, store_kv, attend, maximum, exponentiate};
}
