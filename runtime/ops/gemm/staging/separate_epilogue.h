// A product that leaves FP32 sums in the workspace, and our epilogue in a launch after it.
#pragma once

#include "runtime/ops/gemm/staging/tile_cut.h"
#include "runtime/tactic/problem.h"

namespace gs {

constexpr std::string_view kEpilogueSuffix = "_epilogue";

// The product alone: ungated, with no scales but those of its blocks.
GemmSpec sums_spec(const GemmSpec& spec);

class SeparateEpilogue {
 public:
  SeparateEpilogue(const GemmSpec& spec, const Target& target);

  const Kernel* kernel() const { return kernel_; }

  // Reserves the sums of `parts` of `rows` tokens, and returns the epilogue that only stores them.
  Epilogue reserve_sums(int64_t rows, int64_t parts, std::byte* workspace, Steps& steps) const;

  // `tokens` is how many there are expected to be in all.
  Verdict list_step(const TileCut& cut, const Epilogue& sums, double tokens, Steps& steps) const;

 private:
  GemmSpec spec_;
  const DeviceDescription& device_;
  const Kernel* kernel_;
};

}  // namespace gs
