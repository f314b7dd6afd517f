// Copies of a product's operands in the workspace, in a form that any tile kernel takes. Dense and grouped products
// share this.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/ops/gemm/staging/row_copies.h"
#include "runtime/tactic/problem.h"

namespace gs {

// One call's operands, which staging rewrites into those of the inner product.
struct StagedCall {
  GemmOperands operands = {};  // while planning, only the sizes
  int64_t x_rows = 0;
  int64_t x_parts = 1;
  std::byte* workspace = nullptr;
  // Although the shape does not require it: this call's pointers or strides do.
  bool realigns_x = false;
  bool realigns_weights = false;
};

class Staging {
 public:
  Staging(const GemmSpec& spec, const Target& target);

  // False where no copy can hold the weights exactly.
  bool is_possible() const;

  // The product that runs on the copies.
  const GemmSpec& inner_spec() const { return inner_; }

  // "_padded", "_repacked" or "_interleaved"; none for a product that copies only what a call has misaligned.
  std::string suffix() const;

  // What every call launches, and what only a misaligned one does, if that is another kernel.
  std::vector<const Kernel*> kernels() const;
  const Kernel* standby() const { return realign_; }

  bool copies_x() const { return inner_.k != spec_.k || interleaves(); }
  bool copies_weights() const { return repacks() || (copies_x() && spec_.layout == Layout::kPlain); }
  bool copies_inputs() const { return copies_x() || copies_weights(); }

  // The steps before the product.
  Verdict list_inputs(StagedCall& call, Steps& steps) const;

 private:
  bool repacks() const;
  bool interleaves() const { return spec_.interleaves_x() && !spec_.x_is_interleaved; }
  void stage_x(StagedCall& call, RowCopies& copies, Steps& steps) const;
  void stage_weights(StagedCall& call, RowCopies& copies, Steps& steps) const;
  Verdict repack(StagedCall& call, Steps& steps) const;

  GemmSpec spec_;
  GemmSpec inner_;
  const DeviceDescription& device_;
  const Kernel* realign_;
  const Kernel* repack_;
};

// What a prepared problem adds to its workspace, so that a call with a misaligned x can copy it.
int64_t spare_bytes_for_x(const GemmSpec& spec, Size rows);

}  // namespace gs
