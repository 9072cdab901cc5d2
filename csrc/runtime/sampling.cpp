#include "sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ferrule {
namespace {

struct Candidate {
  float value;
  int token;
};

bool likelier(Candidate a, Candidate b) { return a.value > b.value || (a.value == b.value && a.token < b.token); }

uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

void apply_mask(const float* logits, int count, const uint32_t* mask, float* out) {
  for (int first = 0; first < count; first += 32) {
    const int width = std::min(32, count - first);
    const uint32_t word = mask[first / 32];
    if (word == 0) {
      std::fill_n(out + first, width, -INFINITY);
      continue;
    }
    std::copy_n(logits + first, width, out + first);
    for (uint32_t banned = ~word; banned && __builtin_ctz(banned) < width; banned &= banned - 1)
      out[first + __builtin_ctz(banned)] = -INFINITY;
  }
}

// The k largest, through a heap that few values enter. Most runs of values are passed over whole.
void select_top(const Kernels& kernels, const float* values, int count, size_t k, std::vector<Candidate>& top) {
  constexpr int kRun = 64;
  float bar = -INFINITY;
  for (int first = 0; first < count; first += kRun) {
    const int end = std::min(count, first + kRun);
    if (kernels.maximum(values + first, end - first) <= bar) continue;
    for (int token = first; token < end; token++) {
      if (!(values[token] > bar)) continue;
      top.push_back({values[token], token});
      std::push_heap(top.begin(), top.end(), likelier);
      if (top.size() > k) {
        std::pop_heap(top.begin(), top.end(), likelier);
        top.pop_back();
      }
      if (top.size() == k) bar = top.front().value;
    }
  }
}

// Keeps the fewest likeliest candidates that weigh `mass`, halving the range that holds the cut.
void keep_nucleus(std::vector<Candidate>& candidates, double mass) {
  auto low = candidates.begin(), high = candidates.end();
  while (high - low > 1) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high, likelier);
    double upper = 0;
    for (auto it = low; it != middle; ++it) upper += it->value;
    if (upper >= mass) {
      high = middle;
    } else {
      mass -= upper;
      low = middle;
    }
  }
  candidates.erase(high, candidates.end());
}

// Each token arrives after an exponential wait at the rate of its weight; the first one wins.
struct Race {
  uint64_t key;
  int winner = -1;
  double soonest = INFINITY;

  void enter(int token, float weight) {
    const double uniform = double(int64_t(scramble(key + 0x9e3779b97f4a7c15 * uint64_t(token + 1)) >> 11)) * 0x1p-53;
    if (uniform >= soonest * weight) return;  // -log(1 - u) >= u, so most tokens need no logarithm
    const double wait = -std::log1p(-uniform) / weight;
    if (wait < soonest) soonest = wait, winner = token;
  }
};

}  // namespace

int sample(const Kernels& kernels, const float* logits, int count, const uint32_t* mask, const SamplingRule& rule, uint64_t key) {
  thread_local std::vector<float> storage;
  thread_local std::vector<Candidate> reused;
  storage.resize(count);
  float* weights = storage.data();
  if (mask) apply_mask(logits, count, mask, weights), logits = weights;
  const float top = kernels.maximum(logits, count);
  if (!std::isfinite(top)) return -1;
  if (rule.temperature == 0) return int(std::find(logits, logits + count, top) - logits);

  const float sharpness = std::min(1 / rule.temperature, 1e30f);
  Race race{scramble(key)};
  std::vector<Candidate>& candidates = reused;
  candidates.clear();
  double total = 0;
  if (rule.top_k > 0 && rule.top_k < count) {
    select_top(kernels, logits, count, rule.top_k, candidates);
    for (Candidate& candidate : candidates) total += candidate.value = std::exp((candidate.value - top) * sharpness);
  } else {
    total = kernels.exponentiate(logits, count, top, sharpness, weights);
    // Tokens lighter than this cannot add up to the tail that top-p cuts off.
    const float bar = std::max({float(total * (1 - rule.top_p) / count), rule.min_p, 1e-30f});
    for (int token = 0; token < count; token++) {
      if (!(weights[token] >= std::min(bar, 1.f))) continue;
      if (rule.top_p < 1) candidates.push_back({weights[token], token});
      else race.enter(token, weights[token]);
    }
  }
  if (rule.top_p < 1) keep_nucleus(candidates, total * rule.top_p);
  for (Candidate candidate : candidates)
    if (candidate.value > 0 && candidate.value >= rule.min_p) race.enter(candidate.token, candidate.value);
  return race.winner;
}

float log_sum_exp(const Kernels& kernels, const float* logits, int count) {
  thread_local std::vector<float> weights;
  weights.resize(count);
  const float top = kernels.maximum(logits, count);
  return top + std::log(kernels.exponentiate(logits, count, top, 1, weights.data()));
}

}  // namespace ferrule
