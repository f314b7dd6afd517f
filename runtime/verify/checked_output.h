#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/verify/verifier.h"

namespace gs::verify {

// An output between guard bands, and the range that each of its elements must fall in. With E2M1 numbers it is NVFP4,
// and has block scales in `scale_layout` as well.
class CheckedOutput {
 public:
  CheckedOutput(Verifier& verifier, const ArrayShape& shape, ScaleLayout scale_layout = ScaleLayout::kLinear);

  // For E4M3 numbers that are FP8 blocks.
  void add_fp8_block_scales(bool pad_rows);

  const Array& array() const { return job_.out; }
  const Array& scales() const { return job_.scales; }

  // [batch][rows][columns], for a reference to write. Made on the first call, which timing never makes.
  Expected* expected();

  // As Fixture's.
  void poison(Stream stream);
  std::optional<std::string> find_mismatch(Stream stream);
  uint64_t digest() const { return digest_; }

 private:
  std::string describe(const Finding& finding) const;

  Verifier& verifier_;
  Compare job_ = {};
  Expected* expected_ = nullptr;
  uint64_t digest_ = 0;
};

}  // namespace gs::verify
