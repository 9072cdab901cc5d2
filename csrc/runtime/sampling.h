#pragma once

#include "../kernels.h"

namespace ferrule {

struct SamplingRule {
  float temperature;  // 0 is greedy
  int top_k;          // 0 is off
  float top_p, min_p;
};

// Picks a token whose bit is set in `mask` (null allows all), or returns -1 if none has a finite
// logit. Each token's noise is a hash of `key` and its id, so it does not depend on the others.
int sample(const Kernels& kernels, const float* logits, int count, const uint32_t* mask, const SamplingRule& rule, uint64_t key);

float log_sum_exp(const Kernels& kernels, const float* logits, int count);

}  // namespace ferrule
