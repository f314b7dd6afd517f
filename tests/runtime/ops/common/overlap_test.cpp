#include "runtime/ops/common/overlap.h"

#include <algorithm>
#include <random>
#include <set>

#include "tests/support/test.h"

namespace gs::test {
namespace {

struct DrawnArray {
  uintptr_t address;
  int64_t run_bytes;
  Region::Axis rows;
  Region::Axis parts;

  Region region() const { return {reinterpret_cast<const void*>(address), run_bytes, rows, parts}; }

  std::set<uintptr_t> bytes() const {
    std::set<uintptr_t> all;
    for (int64_t part = 0; part < parts.count; ++part) {
      for (int64_t row = 0; row < rows.count; ++row) {
        for (int64_t byte = 0; byte < run_bytes; ++byte)
          all.insert(address + part * parts.stride + row * rows.stride + byte);
      }
    }
    return all;
  }
};

}  // namespace

TEST_CASE("two arrays overlap exactly if they share a byte", "[arguments]") {
  std::mt19937 random(1);
  const auto below = [&](uint32_t end) { return static_cast<int64_t>(random() % end); };
  const auto draw = [&] {
    return DrawnArray{
        static_cast<uintptr_t>(1 + below(60)), below(4), {below(5), below(14)}, {1 + below(3), below(40)}};
  };
  int overlapping = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const DrawnArray first = draw();
    DrawnArray second = draw();
    if (trial % 2 == 0) second.rows.stride = first.rows.stride;
    if (trial % 3 == 0) second.parts.stride = first.parts.stride;
    const std::set<uintptr_t> taken = first.bytes();
    const bool share_a_byte = std::ranges::any_of(second.bytes(), [&](uintptr_t byte) { return taken.contains(byte); });
    overlapping += share_a_byte ? 1 : 0;
    CAPTURE(trial);
    REQUIRE(first.region().overlaps(second.region()) == share_a_byte);
    REQUIRE(second.region().overlaps(first.region()) == share_a_byte);
  }
  CHECK(overlapping > 1000);
}

TEST_CASE("column slices of a buffer with 2^40 rows are told apart without walking them", "[arguments]") {
  const auto slice = [](uintptr_t offset) {
    return Region(reinterpret_cast<const void*>(4096 + offset), 64, {int64_t{1} << 20, 128},
                  {int64_t{1} << 20, int64_t{1} << 28});
  };
  CHECK(!slice(0).overlaps(slice(64)));
  CHECK(slice(0).overlaps(slice(63)));
  CHECK(slice(0).overlaps(slice(65)));
}

}  // namespace gs::test
