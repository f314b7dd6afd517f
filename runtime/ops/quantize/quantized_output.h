// A fixture's output in any format that rows are quantised to, or in 16 bits, with its scales.
#pragma once

#include <optional>
#include <string>

#include "runtime/ops/quantize/problem.h"
#include "runtime/verify/checked_output.h"

namespace gs {

class QuantizedOutput {
 public:
  QuantizedOutput(verify::Verifier& verifier, const QuantizeSpec& spec, const FixtureRequest& request);

  // All but x.
  gemmsmith_quantize_args arguments() const;

  // Computes the reference. `tolerance` is relative, and may be 0 where the scale is a given power of two.
  void expect(const verify::Array& values, double tolerance);

  // As Fixture's.
  void poison(Stream stream);
  std::optional<std::string> find_mismatch(Stream stream);
  uint64_t digest() const;

 private:
  bool has_blocks() const { return spec_.output == Format::kFp8Block; }
  int64_t group() const { return has_blocks() ? 128 : spec_.k; }
  double largest_code() const;
  verify::Array reference_scales(const verify::Array& values);

  verify::Verifier& verifier_;
  QuantizeSpec spec_;
  verify::CheckedOutput codes_;
  std::optional<verify::CheckedOutput> written_scales_;  // FP32
  verify::Array given_scale_;
};

}  // namespace gs
