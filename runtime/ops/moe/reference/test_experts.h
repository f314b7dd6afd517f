// Test data that the fixtures of the grouped product and of the layer share.
#pragma once

#include <span>
#include <vector>

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/verify/verifier.h"

namespace gs {

// One copy of the weights as a call takes them: packed, where the layout is.
struct ExpertCopy {
  const void* weights = nullptr;
  const void* scales = nullptr;
  const uint8_t* zeros = nullptr;
};

struct TestExperts {
  verify::Product product;  // with the weights, their factors, any bias per channel, and the nonlinearity
  std::vector<ExpertCopy> copies;
};

struct TestExpertsRequest {
  double magnitude = 1;  // of the sums, for inputs of magnitude 1
  double x_scale = 1;    // what NVFP4 activations leave to alpha
  bool pads = false;
};

TestExperts make_test_experts(verify::Verifier& verifier, const GroupedSpec& spec, const FixtureRequest& fixture,
                              const TestExpertsRequest& request);

// A distinct factor for each expert, as a reference product reads it.
verify::Array make_expert_factors(verify::Verifier& verifier, FixtureKind kind, int64_t experts, double magnitude);

// Makes a reference product a grouped one, with these rows for each expert.
void set_expert_rows(verify::Verifier& verifier, std::span<const int32_t> counts, verify::Product& product);

inline const float* floats_of(const verify::Array& array) { return static_cast<const float*>(array.data); }

// A status word that a call should leave at `expected`.
class CheckedStatus {
 public:
  explicit CheckedStatus(verify::Verifier& verifier)
      : device_(verifier.device()), word_(uploaded(verifier, std::vector<uint32_t>{0})) {}

  uint32_t* word() const { return word_; }
  void clear(Stream stream) const { device_.fill(word_, 0, sizeof *word_, stream); }
  std::optional<std::string> find_mismatch(uint32_t expected, Stream stream) const;

 private:
  Device& device_;
  uint32_t* word_;
};

}  // namespace gs
