// Prints what this x86 machine can do on N threads: GB/s read from memory, and billions of 16-bit
// multiply-adds a second with the instructions of the AVX2 kernel.
#include <immintrin.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

constexpr size_t kBytes = size_t(384) << 20;
constexpr long kRounds = 10'000'000;
constexpr int kStreams = 4, kSums = 12;

static void read_all(const char* start, size_t bytes) {
  __m256i sum = _mm256_setzero_si256();
  for (size_t at = 0; at < bytes / kStreams; at += 64) {
    for (int stream = 0; stream < kStreams; stream++) {
      const auto* line = reinterpret_cast<const __m256i*>(start + stream * (bytes / kStreams / 64 * 64) + at);
      __builtin_prefetch(line + 16);
      sum = _mm256_add_epi32(sum, _mm256_add_epi32(_mm256_loadu_si256(line), _mm256_loadu_si256(line + 1)));
    }
  }
  asm volatile("" : : "x"(sum));
}

static void multiply_add() {
  __m256i sums[kSums] = {}, input = _mm256_set1_epi16(3), product;
  for (long round = 0; round < kRounds; round++) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; i++) {
      __m256i sum = sums[i];
      asm volatile("vpmaddwd %2, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(input));
      sums[i] = sum;
    }
  }
}

template <class Work> double median_seconds(int threads, Work work) {
  std::vector<double> times;
  while (times.size() < 9) {
    const auto began = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> running;
      for (int thread = 0; thread < threads; thread++) running.emplace_back(work, thread);
    }
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  }
  std::sort(times.begin(), times.end());
  return times[4];
}

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  auto* memory = static_cast<char*>(mmap(nullptr, kBytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  const double reading = median_seconds(threads, [&](int thread) { read_all(memory + kBytes / threads * thread, kBytes / threads); });
  const double multiplying = median_seconds(threads, [](int) { multiply_add(); });
  std::printf("%f %f\n", kBytes / reading / 1e9, 16.0 * kSums * kRounds * threads / multiplying / 1e9);
}
