// The weights of the packed samples. Stored files depend on all of this: add cases, and change none.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gemmsmith/gemmsmith.hpp"

namespace gs::test {

struct PackedCase {
  static constexpr int64_t kRows = 80;  // more than one tile of the layout, and no whole number of them
  static constexpr int64_t kDepth = 384;

  std::string name;
  gemmsmith::Gemm problem;
  int64_t block;  // weights that share a scale

  static uint8_t code(int64_t row, int64_t k) { return (row * 7 + k * 3 + k / 5 + row * k / 11) % 16; }
  int exponent(int64_t row, int64_t k) const { return static_cast<int>((row + k / block * 2) % 3) - 1; }
  uint8_t zero(int64_t row, int64_t k) const { return problem.zero_points ? (row * 5 + k / block) % 16 : 8; }

  // Packs them with the library that is linked, on the CPU.
  std::string pack() const {
    using gemmsmith::Format;
    std::vector<uint8_t> codes, scales, zeros;
    for (int64_t row = 0; row < kRows; ++row) {
      for (int64_t k = 0; k < kDepth; k += 2) codes.push_back(code(row, k) | code(row, k + 1) << 4);
      for (int64_t k = 0; k < kDepth; k += block) {
        const int power = exponent(row, k);
        const int half = problem.activations == Format::fp16 ? (15 + power) << 10 : (127 + power) << 7;
        if (problem.weights == Format::nvfp4) scales.push_back((7 + power) << 3);
        if (problem.weights == Format::mxfp4) scales.push_back(127 + power);
        if (problem.weights == Format::int4) scales.insert(scales.end(), {uint8_t(half), uint8_t(half >> 8)});
        zeros.push_back(zero(row, k));
      }
    }
    const gemmsmith::GemmOp op = gemmsmith::Runner({.device = "host"}).prepare(problem);
    std::string packed(op.packed_bytes(), '\0');
    op.pack({.codes = codes.data(), .scales = scales.data(), .zeros = problem.zero_points ? zeros.data() : nullptr},
            packed.data());
    return packed;
  }
};

inline std::vector<PackedCase> packed_cases() {
  using gemmsmith::Format;
  std::vector<PackedCase> cases;
  const auto add = [&](const std::string& name, gemmsmith::Gemm problem, int64_t block) {
    problem.n = PackedCase::kRows;
    problem.k = PackedCase::kDepth;
    problem.max_m = 1;
    for (const Format activations : {Format::bf16, Format::fp16}) {
      problem.activations = activations;
      cases.push_back({name + (activations == Format::bf16 ? "_bf16" : "_fp16"), problem, block});
    }
  };
  add("nvfp4", {.weights = Format::nvfp4}, 16);
  add("mxfp4", {.weights = Format::mxfp4}, 32);
  add("int4", {.weights = Format::int4}, 128);
  add("int4_zeros", {.weights = Format::int4, .group_size = 32, .zero_points = true}, 32);
  add("int4_rows", {.weights = Format::int4, .group_size = -1}, PackedCase::kDepth);
  add("nvfp4_gated", {.weights = Format::nvfp4, .nonlinearity = gemmsmith::Nonlinearity::swiglu}, 16);
  return cases;
}

}  // namespace gs::test
