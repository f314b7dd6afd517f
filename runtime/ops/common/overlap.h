// Refuses a call that would write over its own operands. It allocates only to throw bad input.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gs {

// The memory of an array: runs of bytes, repeated along up to two axes. Null, it is empty.
class Region {
 public:
  struct Axis {
    int64_t count = 1;
    int64_t stride = 0;
  };

  Region() = default;
  // In bytes.
  Region(const void* data, int64_t run_bytes) : Region(data, run_bytes, {1, 0}, {1, 0}) {}
  Region(const void* data, int64_t run_bytes, Axis rows, Axis parts);

  // The same in values of this many bits. Rows of 4-bit values start on a byte.
  static Region of(const void* data, int bits, int64_t columns, Axis rows, Axis parts);
  static Region of(const void* data, int bits, int64_t columns, Axis rows) {
    return of(data, bits, columns, rows, {1, 0});
  }

  template <class Type>
  static Region array(const Type* data, int64_t count = 1) {
    return {data, count * static_cast<int64_t>(sizeof(Type))};
  }

  // Exact, so arrays may interleave, as column slices of one buffer do.
  bool overlaps(const Region& other) const { return spans_meet(other) && shares_a_byte(other); }

 private:
  bool spans_meet(const Region& other) const {
    if (span_bytes_ == 0 || other.span_bytes_ == 0) return false;
    return other.address_ - address_ < span_bytes_ || address_ - other.address_ < other.span_bytes_;
  }

  bool shares_a_byte(const Region& other) const;
  // The first of the parts along the outer axis, moved by `steps` of that axis.
  Region inner(int64_t steps) const;

  uint64_t address_ = 0;
  uint64_t span_bytes_ = 0;  // from the first byte to the last
  // The outer has the longer stride. An axis that is not used has a stride of 0.
  Axis outer_ = {1, 0};
  Axis inner_ = {1, 0};
};

// Each array is checked against the outputs that were named before it, so name those first. The workspace is one.
class OverlapCheck {
 public:
  OverlapCheck() = default;
  OverlapCheck(const void* workspace, int64_t bytes) { output("workspace", {workspace, bytes}); }

  void input(const char* name, const Region& region) const {
    for (size_t i = 0; i < count_; ++i) {
      if (outputs_[i].region.overlaps(region)) refuse(outputs_[i].name, name);
    }
  }

  void output(const char* name, const Region& region) {
    input(name, region);
    outputs_.at(count_++) = {name, region};
  }

 private:
  struct Output {
    const char* name;
    Region region;
  };

  [[noreturn]] static void refuse(const char* written, const char* other);

  std::array<Output, 5> outputs_;
  size_t count_ = 0;
};

}  // namespace gs
