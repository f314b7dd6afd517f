// The host's side of kernels/gemm/unaligned.cu, for dense and grouped products alike.
#pragma once

#include <vector>

#include "runtime/ops/gemm/staging/tile_cut.h"
#include "runtime/tactic/problem.h"

namespace gs {

// What a call is expected to hold.
struct UnalignedWork {
  double tokens = 0;
  double token_tiles = 0;  // that are not empty
  double matrices = 0;     // whose weights are read
};

// One variant of one cubin, set up for one problem on one device.
class UnalignedKernel {
 public:
  UnalignedKernel(const Kernel& kernel, const KernelVariant& variant, const GemmSpec& spec,
                  const DeviceDescription& device);

  const Kernel& kernel() const { return *kernel_; }
  const std::string& name() const { return *name_; }
  int tile_tokens() const { return tile_tokens_; }

  Verdict list_step(const TileCut& cut, const UnalignedWork& work, Steps& steps) const;
  Verdict list_dense_step(const Call& call, int64_t first_channel, Steps& steps) const;

  // Whether it is the variant to have where there is no choosing by speed. All of those add in the same order.
  bool is_default() const;

 private:
  int tile_channels() const { return is_gated(spec_.nonlinearity) ? tile_rows_ / 2 : tile_rows_; }
  int64_t k_steps() const;
  double time_us(const TileCut& cut, const UnalignedWork& work) const;

  const Kernel* kernel_;
  const std::string* name_;
  GemmSpec spec_;
  const DeviceDescription* device_;
  int tile_tokens_;
  int tile_rows_;
  int warps_;
};

// For an awkward problem, all variants that take its formats. Another has only the default ones, which stand by for
// calls with misaligned operands, and a batch-invariant one has no others either.
std::vector<UnalignedKernel> unaligned_kernels(const GemmSpec& spec, const Target& target);

// They compete with the tile kernels only where the problem is awkward.
Tier unaligned_tier(const GemmSpec& spec);

Tactics unaligned_tactics(const GemmSpec& spec, const Target& target);

}  // namespace gs
