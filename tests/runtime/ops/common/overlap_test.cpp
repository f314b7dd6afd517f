#include <random>
#include <set>

#include "runtime/ops/common/argument_checks.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

bool share_a_byte(const ByteRows& first, const ByteRows& second) {
  std::set<uintptr_t> bytes;
  for (const ByteRows& array : {first, second}) {
    for (int64_t row = 0; row < array.rows; ++row) {
      for (int64_t byte = 0; byte < array.row_bytes; ++byte)
        bytes.insert(array.address + row * array.stride_bytes + byte);
    }
  }
  return std::ssize(bytes) < first.rows * first.row_bytes + second.rows * second.row_bytes;
}

}  // namespace

TEST_CASE("arrays that are apart never count as overlapping, and with equal strides no overlap is missed",
          "[arguments]") {
  std::mt19937 random(1);
  const auto below = [&](uint32_t end) { return static_cast<int64_t>(random() % end); };
  const auto draw = [&](int64_t stride) {
    return ByteRows{static_cast<uintptr_t>(below(30)), below(stride + 1), below(5), stride};
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const ByteRows first = draw(1 + below(8));
    const ByteRows twin = draw(first.stride_bytes);
    const ByteRows other = draw(1 + below(8));
    CAPTURE(trial);
    REQUIRE(overlap(first, twin) == share_a_byte(first, twin));
    REQUIRE((!overlap(first, other) || share_a_byte(first, other)));
  }
}

}  // namespace gs::test
