#include "runtime/ops/common/overlap.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace gs {
namespace {

// Two spans add up to more than 64 bits hold.
__extension__ using Distance = __int128;

Distance floor_div(Distance value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

}  // namespace

Region Region::inner(int64_t steps) const {
  Region part;
  part.address_ = address_ + static_cast<uint64_t>(steps) * static_cast<uint64_t>(outer_.stride);
  part.span_bytes_ = span_bytes_ - outer_.reach();
  part.outer_ = inner_;
  return part;
}

// Takes off the axis with the longest stride, and tries only the steps along it that reach the other array. If both
// arrays have that stride only the difference of their steps matters, so slices of one buffer take a try or two.
bool Region::shares_a_byte(const Region& other) const {
  if (outer_.stride < other.outer_.stride) return other.shares_a_byte(*this);
  if (outer_.stride == 0) return true;

  const bool is_in_step = outer_.stride == other.outer_.stride;
  const Region theirs = is_in_step ? other.inner(0) : other;
  const Distance gap = static_cast<int64_t>(other.address_ - address_);
  const Distance first = std::max<Distance>(floor_div(gap - inner(0).span_bytes_, outer_.stride) + 1,
                                            is_in_step ? 1 - other.outer_.count : 0);
  const Distance last = std::min<Distance>(floor_div(gap + theirs.span_bytes_ - 1, outer_.stride), outer_.count - 1);
  for (Distance step = first; step <= last; ++step) {
    if (inner(static_cast<int64_t>(step)).overlaps(theirs)) return true;
  }
  return false;
}

void OverlapCheck::refuse(const char* written, const char* other) {
  bad_input(R"("{}" overlaps "{}", but this cannot be done in place: give each its own memory)", written, other);
}

}  // namespace gs
