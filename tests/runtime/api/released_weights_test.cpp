// Weights that a release has packed must give the same products for ever.
#include <array>
#include <cmath>

#include "runtime/base/files.h"
#include "tests/cli/samples/packed_cases.h"
#include "tests/support/rig.h"

namespace gs::test {
namespace {

// Each case as each release packed it.
void for_each_stored_case(const std::function<void(const PackedCase&, const std::string&)>& check) {
  const std::vector<PackedCase> cases = packed_cases();
  int found = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(source_dir() / "tests/cli/samples")) {
    if (file.path().parent_path().filename() != "packed") continue;
    INFO(file.path());
    const auto stored = std::ranges::find(cases, file.path().stem().string(), &PackedCase::name);
    REQUIRE(stored != cases.end());
    check(*stored, read_file(file.path(), kMebibyte));
    ++found;
  }
  CHECK(found >= 12);
}

float stored_weight(const PackedCase& stored, int64_t row, int64_t k) {
  constexpr std::array<float, 8> kE2m1 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const int code = PackedCase::code(row, k);
  const float fp4 = code < 8 ? kE2m1[code] : -kE2m1[code - 8];
  const auto int4 = static_cast<float>(code - stored.zero(row, k));
  return std::ldexp(stored.problem.weights == api::Format::int4 ? int4 : fp4, stored.exponent(row, k));
}

}  // namespace

TEST_CASE("packing gives the bytes that each release gave", "[released]") {
  for_each_stored_case([](const PackedCase& stored, const std::string& packed) { CHECK((stored.pack() == packed)); });
}

GS_TEST_ON_BOTH_DEVICES(multiply_released_weights, "every tactic multiplies by each release's packed weights",
                        "[released]") {
  Rig rig(device);
  for_each_stored_case([&](const PackedCase& stored, const std::string& packed) {
    if (stored.problem.nonlinearity != api::Nonlinearity::none) return;  // not exact
    constexpr int64_t kTokens = 3;
    Floats x(kTokens * PackedCase::kDepth);
    Floats wanted(kTokens * PackedCase::kRows);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      x[i] = static_cast<float>((i * 5 + i / 7) % 9 - 4);
      for (int64_t row = 0; row < PackedCase::kRows; ++row) {
        wanted[i / PackedCase::kDepth * PackedCase::kRows + row] +=
            x[i] * stored_weight(stored, row, i % PackedCase::kDepth);
      }
    }
    rig.expect(stored.problem,
               {.m = kTokens,
                .x = rig.put(as_halves(stored.problem.activations, x)),
                .weights = rig.put(Bytes(packed.begin(), packed.end()))},
               wanted);
  });
}

}  // namespace gs::test
