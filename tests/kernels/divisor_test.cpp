#include "kernels/args/divisor.h"

#include <random>

#include "tests/support/test.h"

namespace gs::test {

TEST_CASE("A divisor agrees with division up to 2^31, on both sides of each multiple") {
  constexpr int64_t kLargest = (int64_t{1} << 31) - 1;
  std::mt19937_64 random(1);
  const auto draw = [&] { return static_cast<int64_t>(random() >> (33 + random() % 31)); };
  int64_t wrong = 0;
  for (int round = 0; round < 100000; ++round) {
    const int64_t value = round == 0 ? kLargest : std::max<int64_t>(draw(), 1);
    const Divisor divisor = Divisor::of(value);
    const int64_t last = kLargest / value * value;
    for (const int64_t dividend : {int64_t{0}, value - 1, value, draw(), last - 1, last, kLargest}) {
      const auto narrow = static_cast<int>(dividend);
      if (divisor.quotient(narrow) != dividend / value || divisor.remainder(narrow) != dividend % value) ++wrong;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace gs::test
