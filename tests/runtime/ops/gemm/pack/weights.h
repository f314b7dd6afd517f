// Seeded BF16 matrices that are hard to pack, as bits.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace gs::test {

using Bits = std::vector<uint16_t>;

enum class Kind { kNormal, kHeavyTails, kOutliers, kSpecialValues, kNoisyBlocks, kRowsOfAnySize, kSparse };

constexpr std::array kKinds = {Kind::kNormal,      Kind::kHeavyTails,    Kind::kOutliers, Kind::kSpecialValues,
                               Kind::kNoisyBlocks, Kind::kRowsOfAnySize, Kind::kSparse};

// Draws from the generator's raw words alone, which every standard library gives alike.
class WeightMaker {
 public:
  explicit WeightMaker(uint32_t seed) : random_(seed) {}

  Bits make(Kind kind, int64_t rows, int64_t k) {
    Bits bits;
    for (int64_t row = 0; row < rows; ++row) {
      const int exponent = kind == Kind::kRowsOfAnySize ? static_cast<int>(below(262)) - 138 : -6;
      for (int64_t at = 0; at < k; ++at) {
        const bool is_noisy = kind == Kind::kNoisyBlocks && row % 256 < 8 && at % 1024 < 64;
        bits.push_back(is_noisy ? any_finite() : draw(kind, exponent));
      }
    }
    return bits;
  }

  uint32_t below(uint32_t limit) { return random_() % limit; }
  uint16_t any_finite() { return static_cast<uint16_t>(below(0x7F80) | below(2) << 15); }

 private:
  // Nearly normal, with a deviation of 1.
  double bell() {
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += static_cast<double>(random_()) * 0x1p-31 - 1;
    return sum;
  }

  static uint16_t truncated(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16; }

  uint16_t draw(Kind kind, int exponent) {
    static constexpr std::array<uint16_t, 10> kSpecial = {0,      0x8000, 1,      0x8001, 0x007F,
                                                          0x0080, 0x7F7F, 0xFF7F, 0x4780, 0x3F80};
    double value = std::ldexp(bell(), exponent);
    if (kind == Kind::kHeavyTails) value /= std::abs(bell()) + 0x1p-30;
    if (kind == Kind::kOutliers && below(700) == 0) value = std::ldexp(value, below(2) == 0 ? 30 : -30);
    if (kind == Kind::kSpecialValues && below(400) == 0) return kSpecial[below(kSpecial.size())];
    if (kind == Kind::kSparse && below(4) != 0) return below(2) << 15;
    return truncated(value);
  }

  std::mt19937 random_;
};

}  // namespace gs::test
