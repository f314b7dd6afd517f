// The permute kernel's parameter, and the table that says where each part of a destination row comes from.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

// Pointers travel in the kernel's parameter, so that a run uploads nothing. This many fit on each side.
constexpr int kMaxPermuteTensors = 64;

constexpr int kPermuteThreads = 256;
constexpr int kGenericPermuteRows = 8;

struct PermuteTensor {
  uint64_t address;
  int64_t stride_bytes;
};

// A backward pass reads the gradients of the outputs, so these are named for what happens to them.
struct PermuteOperands {
  PermuteTensor sources[kMaxPermuteTensors];       // NOLINT(modernize-avoid-c-arrays): shared with device code
  PermuteTensor destinations[kMaxPermuteTensors];  // NOLINT(modernize-avoid-c-arrays)
};

// A granule is the largest power-of-two run of columns that no segment splits. The table starts with an entry for each
// granule of the destinations, laid side by side; the terms of the sums follow.
class PermuteEntry {
 public:
  enum class Kind : uint64_t {
    kZero,
    kCopy,  // of granule `index` of `source`; also the last term of a sum
    kSum,   // of the entries from `index` on
    kTerm,  // as kCopy, with a further term after it
  };
  static constexpr int64_t kMaxIndex = (int64_t{1} << 50) - 1;

  PermuteEntry() = default;
  GS_PORTABLE constexpr PermuteEntry(Kind kind, int source, int destination, int64_t index)
      : bits_(static_cast<uint64_t>(kind) | static_cast<uint64_t>(source) << 2 |
              static_cast<uint64_t>(destination) << 8 | static_cast<uint64_t>(index) << 14) {}

  GS_PORTABLE constexpr Kind kind() const { return static_cast<Kind>(bits_ & 3); }
  GS_PORTABLE constexpr int source() const { return static_cast<int>(bits_ >> 2 & 63); }
  GS_PORTABLE constexpr int destination() const { return static_cast<int>(bits_ >> 8 & 63); }
  GS_PORTABLE constexpr int64_t index() const { return static_cast<int64_t>(bits_ >> 14); }

 private:
  uint64_t bits_;
};

struct PermuteArgs {
  // Each destination's address is lowered by the bytes of a row of those before it, so that one column counts across
  // them all.
  PermuteOperands operands;
  const PermuteEntry* table;
  int64_t m;
  int64_t row_bytes;  // of all destinations
  int32_t granule_bytes_log2;
  Format format;
};

}  // namespace gs
