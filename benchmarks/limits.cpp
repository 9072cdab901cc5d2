// Prints what this x86 machine can do on N threads: GB/s read from memory, and billions of multiply-adds a second,
// of whole numbers and of floats. It is built for this machine, and uses the instructions of its best vector kernel.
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
constexpr int kSums = 12;

#ifdef __AVX512BW__
using Vector = __m512i;
#else
using Vector = __m256i;
#endif

#if defined(__AVX512VNNI__)
#define MULTIPLY_ADD "vpdpbusd %2, %2, %0"
#elif defined(__AVXVNNI__)
#define MULTIPLY_ADD "%{vex%} vpdpbusd %2, %2, %0"
#else
#define MULTIPLY_ADD "vpmaddubsw %2, %2, %1\n\tvpaddw %1, %0, %0"
#endif

// Processors differ in which way of reading is fastest: how many streams, how far ahead, and into which cache.
template <int Streams, int Ahead, int Locality> static void read_all(const char* start, size_t bytes) {
  __m256i sum = _mm256_setzero_si256();
  for (size_t at = 0; at < bytes / Streams; at += 64) {
    for (int stream = 0; stream < Streams; stream++) {
      const char* line = start + stream * (bytes / Streams / 64 * 64) + at;
      __builtin_prefetch(line + Ahead, 0, Locality);
      sum = _mm256_add_epi32(sum, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(line)));
    }
  }
  asm volatile("" : : "x"(sum));
}

template <bool Floats> static void multiply_add(int) {
  Vector sums[kSums] = {}, input = {}, product;
  for (long round = 0; round < kRounds; round++) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; i++) {
      Vector sum = sums[i];
      if (Floats) asm volatile("vfmadd231ps %1, %1, %0" : "+x"(sum) : "x"(input));
      else asm volatile(MULTIPLY_ADD : "+x"(sum), "=&x"(product) : "x"(input));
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
  double reading = 1e9;
  for (auto read : {read_all<4, 512, 3>, read_all<4, 2048, 2>, read_all<1, 8192, 2>})
    reading = std::min(reading, median_seconds(threads, [&](int thread) { read(memory + kBytes / threads * thread, kBytes / threads); }));
  const double multiplied = double(sizeof(Vector)) * kSums * kRounds * threads / 1e9;  // in GB of one factor
  std::printf("%f %f %f\n", kBytes / reading / 1e9, multiplied / median_seconds(threads, multiply_add<false>),
              multiplied / sizeof(float) / median_seconds(threads, multiply_add<true>));
}
