#pragma once

#include <memory>

#include "gemmsmith/quantize.h"
#include "kernels/args/quantize.h"
#include "runtime/ops/common/overlap.h"
#include "runtime/tactic/problem.h"

namespace gs {

// Validated, and with every default filled in. gemmsmith/quantize.h says what the fields mean.
struct QuantizeSpec {
  int64_t k = 0;
  Format input = Format::kBf16;
  Format output = Format::kFp8Row;
  ScaleLayout scale_layout = ScaleLayout::kLinear;
  bool dynamic = false;

  bool has_tensor_scale() const { return output == Format::kFp8 || output == Format::kNvfp4; }
};

// Its Call::operands is a QuantizeOperands.
class QuantizeProblem final : public Problem {
 public:
  // Throws bad input or, with the nearest supported combination, unsupported.
  explicit QuantizeProblem(const Fields& fields);

  const QuantizeSpec& spec() const { return spec_; }

  Fields fields() const override;
  Fields key() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  Tactics tactics(const Target& target) const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  QuantizeSpec spec_;
};

Operation quantize_operation();

bool is_quantized_output(Format format);

Fields fields_of(const gemmsmith_quantize_problem& problem);

// Validates one call and resolves its defaults. Allocates only to throw bad input. The output may have 16 bits too.
QuantizeOperands quantize_operands(const QuantizeSpec& spec, const gemmsmith_quantize_args& args);
void check_scales_apart(OverlapCheck& check, const QuantizeOperands& operands);
void check_operands_apart(OverlapCheck& check, const QuantizeSpec& spec, const QuantizeOperands& operands);

}  // namespace gs
