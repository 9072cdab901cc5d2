// Every kernel, written once over the vector types of the including file.

#include "common.h"

#include "rowwise.h"

#include "attention.h"
#include "integer_attention.h"
#include "recurrent.h"

#include "../formats/all.h"

void store_kv(const HeadCache& cache, int page, int slot, const float* key, const float* value) {
  const auto store = cache.dtype == KvDtype::k16v8 ? store_integer_kv : cache.dtype == KvDtype::float16 ? store_kv_as<Half> : store_kv_as<float>;
  store(cache, page, slot, key, value);
}

void attend(const HeadCache& cache, const Queries& queries, float* scratch) {
  const auto run = cache.dtype == KvDtype::k16v8 ? attend_in_integers : cache.dtype == KvDtype::float16 ? attend_as<Half> : attend_as<float>;
  run(cache, queries, scratch);
}

constexpr Kernels kernels_named(const char* name) {
  return {name, kEightBits, format, rms_norm, layer_norm, gelu, tanh, swiglu, geglu, add_scaled, rotate, store_kv, attend,
          sigmoid_gate, linear_gate, convolve, recur, maximum, exponentiate};
}
