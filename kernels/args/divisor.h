#pragma once

#include "kernels/args/portable.h"

namespace gs {

// Division by a number known only at launch, as a multiply and a shift. Both operands are below 2^31.
struct Divisor {
  int32_t value;
  uint32_t multiplier;
  int32_t shift;

  GS_PORTABLE static constexpr Divisor of(int64_t value) {
    int32_t shift = 31;
    while ((int64_t{1} << (shift - 31)) < value) ++shift;
    const uint64_t multiplier = ((uint64_t{1} << shift) + value - 1) / value;
    return {static_cast<int32_t>(value), static_cast<uint32_t>(multiplier), shift};
  }

  GS_PORTABLE constexpr int quotient(int dividend) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(dividend)} * multiplier >> shift);
  }
  GS_PORTABLE constexpr int remainder(int dividend) const { return dividend - quotient(dividend) * value; }
};

}  // namespace gs
