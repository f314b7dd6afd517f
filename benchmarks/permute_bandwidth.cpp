// Times permutes beside device-to-device copies of the same bytes, in turns. Needs a GPU.
//
//   cmake --build build --target benchmark_permute_bandwidth && build/bin/benchmark_permute_bandwidth [CACHE]
#include <algorithm>
#include <array>
#include <cstdio>
#include <gemmsmith/gemmsmith.hpp>
#include <numeric>
#include <random>

#include "platform.h"
#include "replay_time.h"

namespace {

namespace gm = gemmsmith;

constexpr size_t kPoolBytes = size_t{1} << 30;  // launches rotate through it, so that none finds its data in the L2
constexpr int kRounds = 5;

struct Shape {
  int64_t m;
  int64_t features;
  int64_t width;
  gm::Format format;

  size_t bytes() const { return m * features * width * (format == gm::Format::fp32 ? 4 : 2); }
};

constexpr std::array<Shape, 10> kShapes = {{
    {2048, 256, 32, gm::Format::fp32},
    {2048, 256, 33, gm::Format::fp32},
    {512, 100, 128, gm::Format::fp32},
    {2048, 256, 128, gm::Format::fp32},
    {4096, 256, 32, gm::Format::bf16},
    {32, 65536, 32, gm::Format::bf16},
    {4096, 256, 33, gm::Format::bf16},
    {4096, 256, 34, gm::Format::bf16},
    {2048, 256, 100, gm::Format::bf16},
    {1024, 64, 1000, gm::Format::bf16},
}};

gm::PermutePooled shuffle_of(const Shape& shape) {
  gm::PermutePooled problem = {.format = shape.format, .max_m = shape.m};
  for (int64_t feature = 0; feature <= shape.features; ++feature) problem.offsets.push_back(feature * shape.width);
  problem.permute.resize(shape.features);
  std::iota(problem.permute.begin(), problem.permute.end(), 0);
  std::shuffle(problem.permute.begin(), problem.permute.end(), std::mt19937(1));
  return problem;
}

void compare(const Platform& platform, const gm::Runner& runner, const Shape& shape, std::byte* pool) {
  const gm::PermuteOp op = runner.prepare(shuffle_of(shape));
  const size_t bytes = shape.bytes();
  const size_t launches = kPoolBytes / (2 * bytes);
  const auto rotation = [&](const auto& move) {
    return platform.capture([&] {
      for (size_t i = 0; i < launches; ++i) move(pool + 2 * i * bytes, pool + (2 * i + 1) * bytes);
    });
  };
  const auto permutes = rotation([&](void* from, void* to) { op.run({shape.m, {from}, {to}}, {}, platform.stream()); });
  const auto copies = rotation([&](void* from, void* to) {
    DRIVER(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes,
           platform.stream());
  });

  std::array<double, kRounds> permute_us = {};
  std::array<double, kRounds> copy_us = {};
  for (int round = 0; round < kRounds; ++round) {
    permute_us[round] = time_us(platform, permutes) / launches;
    copy_us[round] = time_us(platform, copies) / launches;
  }
  std::ranges::sort(permute_us);
  std::ranges::sort(copy_us);
  std::printf("%6ld %9ld %6ld %7s %11.1f %8.1f %5.0f%%  %s\n", shape.m, shape.features, shape.width,
              shape.format == gm::Format::fp32 ? "fp32" : "bf16", permute_us[kRounds / 2], copy_us[kRounds / 2],
              100 * copy_us[kRounds / 2] / permute_us[kRounds / 2], std::string(op.choice(shape.m).tactic).c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  Platform platform(true);
  // Copies cannot overlap each other, so neither may the permutes.
  const gm::Runner runner({.cache = argc > 1 ? argv[1] : "", .strict = true, .overlap = false});
  std::vector<uint64_t> noise((size_t{16} << 20) / sizeof(uint64_t));
  std::generate(noise.begin(), noise.end(), std::mt19937_64(1));
  auto* pool = static_cast<std::byte*>(platform.allocate(kPoolBytes));
  const size_t noise_bytes = noise.size() * sizeof(uint64_t);
  for (size_t at = 0; at < kPoolBytes; at += noise_bytes) platform.copy(pool + at, noise.data(), noise_bytes);

  std::puts("     M  features  width  format  permute_us  copy_us  share  tactic");
  for (const Shape& shape : kShapes) compare(platform, runner, shape, pool);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
