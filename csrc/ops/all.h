// Every kernel, written once over the vector types of the including file.

#include "common.h"

#include "rowwise.h"

#include "attention.h"
#include "recurrent.h"

#include "../formats/all.h"

constexpr Kernels kernels_named(const char* name) {
  return {name, kEightBits, format, rms_norm, layer_norm, gelu, tanh, swiglu, geglu, add_scaled, rotate, store_kv, attend,
          sigmoid_gate, linear_gate, convolve, recur, maximum, exponentiate};
}
