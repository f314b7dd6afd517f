// Catch2, in version 2 or 3, and what the tests add to it.
#pragma once

#if GS_CATCH2_MAJOR >= 3
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;
#else
#include <catch2/catch.hpp>
#endif

#include <string>

#include "tests/support/paths.h"

namespace gs::test {

bool has_gpu();
void report_skip(const std::string& reason);

// CHECK_THROWS_WITH(f(), contains("tileN") && contains("256"))
inline auto contains(const std::string& text) {
#if GS_CATCH2_MAJOR >= 3
  return Catch::Matchers::ContainsSubstring(text);
#else
  return Catch::Matchers::Contains(text);
#endif
}

}  // namespace gs::test

// Leaves the test case, and prints that it did.
#define GS_SKIP_UNLESS(condition, reason) \
  if (!(condition)) return ::gs::test::report_skip(reason)

#define GS_REQUIRE_GPU() GS_SKIP_UNLESS(::gs::test::has_gpu(), "no CUDA device")
#define GS_REQUIRE_SHARED() GS_SKIP_UNLESS(std::filesystem::exists(::gs::test::shared_dir()), "no third-party data")
