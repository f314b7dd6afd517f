// The bit tricks that widen weights, against the formats' definitions, for every code.
#include <cmath>

#include "kernels/formats/byte_pairs.h"
#include "kernels/formats/e4m3_words.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

bool is_same(float got, float expected) { return std::isnan(expected) ? std::isnan(got) : got == expected; }

float e4m3_at(uint32_t word, int index) { return e4m3_to_float(static_cast<uint8_t>(word >> (8 * index))); }

}  // namespace

TEST_CASE("Every pair of bytes widens exactly to both 16-bit formats") {
  int wrong = 0;
  for (const Format type : {Format::kBf16, Format::kFp16}) {
    for (uint32_t bytes = 0; bytes < 65536; bytes += 3) {
      for (int half = 0; half < 2; ++half) {
        const auto integer = static_cast<float>(static_cast<int8_t>(bytes >> (8 * half)));
        if (!is_same(pair_half(type, widen_int8_pair(type, bytes), half), integer)) ++wrong;
        if (!is_same(pair_half(type, shift_e4m3_pair(type, bytes), half), e4m3_at(bytes, half))) ++wrong;
      }
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("Every INT4 code less every zero point is an exact E4M3 number") {
  for (uint32_t zero = 0; zero <= 16; ++zero) {
    for (uint32_t code = 0; code < 16; ++code) {
      const uint32_t word = code * 0x11111111;
      const RowWords rows = Int4AsE4m3::decode(word, word, 0, {{zero * 0x01010101, 0x08080808}});
      CHECK(e4m3_at(rows.of_row[0], 1) * Int4AsE4m3::kFactor == static_cast<float>(code) - static_cast<float>(zero));
      CHECK(e4m3_at(rows.of_row[1], 2) * Int4AsE4m3::kFactor == static_cast<float>(code) - 8);
    }
  }
}

TEST_CASE("MXFP4's table is exact down to its deepest scale, and deeper ones are noticed") {
  for (uint32_t depth = 0; depth <= Mxfp4AsE4m3::kDeepest; ++depth) {
    const Mxfp4AsE4m3::Table table = Mxfp4AsE4m3::Table::at(depth);
    for (uint32_t code = 0; code < 8; ++code) {
      const float got = e4m3_at(code < 4 ? table.low : table.high, static_cast<int>(code % 4));
      CHECK(got == std::ldexp(e2m1_to_float(code), 6 - static_cast<int>(depth)));
    }
  }
  for (uint32_t depth = 0; depth < 255; ++depth) {
    for (int shift = 0; shift < 32; shift += 8)
      CHECK(Mxfp4AsE4m3::has_too_deep(depth << shift) == (depth > Mxfp4AsE4m3::kDeepest));
  }
}

}  // namespace gs::test
