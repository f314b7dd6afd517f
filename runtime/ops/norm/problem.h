#pragma once

#include <memory>

#include "gemmsmith/norm.h"
#include "kernels/args/norm.h"
#include "runtime/ops/quantize/problem.h"

namespace gs {

// Validated, and with every default filled in. gemmsmith/norm.h says what the fields mean.
struct NormSpec {
  QuantizeSpec rows;  // its output may have 16 bits
  bool residual = false;
  bool unit_offset = false;
  float epsilon = 1e-6F;
};

// Its Call::operands is a NormArgs.
class NormProblem final : public Problem {
 public:
  // Throws bad input or, with the nearest supported combination, unsupported.
  explicit NormProblem(const Fields& fields);

  const NormSpec& spec() const { return spec_; }

  Fields fields() const override;
  Fields key() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  Tactics tactics(const Target& target) const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  NormSpec spec_;
};

Operation norm_operation();

Fields fields_of(const gemmsmith_norm_problem& problem);

// Validates one call and resolves its defaults. Allocates only to throw bad input.
NormArgs norm_operands(const NormSpec& spec, const gemmsmith_norm_args& args);
void check_operands_apart(OverlapCheck& check, const NormArgs& operands);

void normalize_on_host(Device& device, const NormArgs& args);

}  // namespace gs
