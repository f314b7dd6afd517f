// Times the packing and unpacking of BF16 weights, and a product at one token as their outliers grow. Needs a GPU.
//
//   cmake --build build --target benchmark_lossless && build/bin/benchmark_lossless
#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <gemmsmith/gemmsmith.hpp>
#include <random>

#include "platform.h"
#include "replay_time.h"

namespace {

namespace gm = gemmsmith;

constexpr int64_t kK = 4096;
constexpr int64_t kSampleRows = 4096;  // taller matrices repeat them
constexpr int kCopies = 16;            // launches rotate through them, so that none finds its data in the L2
constexpr int kRounds = 5;

std::vector<uint16_t> normal_weights() {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<uint16_t> weights(kSampleRows * kK);
  for (uint16_t& weight : weights) weight = std::bit_cast<uint32_t>(normal(random)) >> 16;
  return weights;
}

// One block of 64 x 64 in a thousand gets this many weights that are 2^30 times as large, in its first rows.
std::vector<uint16_t> with_outliers(std::vector<uint16_t> weights, int outliers) {
  for (int64_t block = 0; block < kSampleRows * kK / 4096; block += 1000) {
    const int64_t corner = block / (kK / 64) * 64 * kK + block % (kK / 64) * 64;
    for (int i = 0; i < outliers; ++i) weights[corner + i * kK] += 30 << 7;
  }
  return weights;
}

template <class Launch>
double median_us(const Platform& platform, const Launch& launch) {
  const auto replay = platform.capture([&] {
    for (int copy = 0; copy < kCopies; ++copy) launch(copy);
  });
  std::array<double, kRounds> times = {};
  for (double& time : times) time = time_us(platform, replay) / kCopies;
  std::ranges::sort(times);
  return times[kRounds / 2];
}

void measure(Platform& platform, const gm::Runner& runner, const std::vector<uint16_t>& normal, int64_t n,
             int outliers) {
  const auto op =
      runner.prepare(gm::Gemm{.n = n, .k = kK, .layout = gm::Layout::packed, .constant_weights = true, .max_m = 1});
  const std::vector<uint16_t> sample = with_outliers(normal, outliers);
  auto* plain = static_cast<uint16_t*>(platform.allocate(2 * n * kK * kCopies));
  platform.copy(plain, sample.data(), 2 * sample.size());
  for (int64_t row = kSampleRows; row < n * kCopies; row += kSampleRows) {
    platform.copy(plain + row * kK, plain, 2 * sample.size());
  }
  const size_t bytes = op.packed_bytes();
  auto* packed = static_cast<std::byte*>(platform.allocate(bytes * kCopies));
  op.pack({.codes = plain}, packed, platform.stream());  // it waits, and so would throw for weights that do not fit
  op.unpack(packed, {.weights = plain}, platform.stream());

  auto* status = static_cast<uint32_t*>(platform.allocate(sizeof(uint32_t)));
  const double pack_us = median_us(platform, [&](int copy) {
    op.pack({.codes = plain + copy * n * kK, .status = status}, packed + copy * bytes, platform.stream());
  });
  const double unpack_us = median_us(platform, [&](int copy) {
    op.unpack(packed + copy * bytes, {.weights = plain + copy * n * kK}, platform.stream());
  });
  void* out = platform.allocate(2 * n);
  const gm::Workspace workspace = {platform.allocate(op.workspace_bytes()), op.workspace_bytes()};
  const double product_us = median_us(platform, [&](int copy) {
    op.run({.m = 1, .x = plain + kK, .weights = packed + copy * bytes, .out = out}, workspace, platform.stream());
  });
  const double megabytes = static_cast<double>(2 * n * kK + bytes) / 1e6;
  std::printf("%6ld %9d %8.1f %5.2f %10.1f %5.2f %11.1f\n", n, outliers, pack_us, megabytes / pack_us, unpack_us,
              megabytes / unpack_us, product_us);
}

}  // namespace

int main() try {
  Platform platform(true);
  const gm::Runner runner({.strict = true});
  const std::vector<uint16_t> normal = normal_weights();
  std::puts("     N  outliers  pack_us  TB/s  unpack_us  TB/s  product_us");
  for (const int64_t n : {4096, 28672}) {
    for (const int outliers : {0, 1, 64}) measure(platform, runner, normal, n, outliers);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
