// Refuses a call that would write over its own operands. It allocates only to throw bad input.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace gs {

// The memory of an array: runs of bytes, repeated along up to two axes. Null, it is empty.
class Region {
 public:
  struct Axis {
    int64_t count = 1;
    int64_t stride = 0;

    uint64_t reach() const { return static_cast<uint64_t>(count - 1) * static_cast<uint64_t>(stride); }
  };

  Region() = default;
  // In bytes.
  Region(const void* data, int64_t run_bytes) : Region(data, run_bytes, {1, 0}, {1, 0}) {}
  Region(const void* data, int64_t run_bytes, Axis rows, Axis parts) {
    if (data == nullptr || run_bytes == 0 || rows.count == 0 || parts.count == 0) return;
    if (parts.count > 1 && parts.stride > 0) outer_ = parts;
    if (rows.count > 1 && rows.stride > 0) inner_ = rows;
    if (outer_.stride < inner_.stride) std::swap(outer_, inner_);
    address_ = reinterpret_cast<uintptr_t>(data);
    span_bytes_ = outer_.reach() + inner_.reach() + static_cast<uint64_t>(run_bytes);
  }

  // The same in values of this many bits. Rows of 4-bit values start on a byte.
  static Region of(const void* data, int bits, int64_t columns, Axis rows, Axis parts) {
    if (data == nullptr) return {};
    const auto bytes = [bits](int64_t values) { return bits < 8 ? (values + 1) / 2 : values * (bits / 8); };
    return {data, bytes(columns), {rows.count, bytes(rows.stride)}, {parts.count, bytes(parts.stride)}};
  }
  static Region of(const void* data, int bits, int64_t columns, Axis rows) {
    return of(data, bits, columns, rows, {1, 0});
  }

  template <class Type>
  static Region array(const Type* data, int64_t count = 1) {
    return {data, count * static_cast<int64_t>(sizeof(Type))};
  }

  bool is_empty() const { return span_bytes_ == 0; }

  // Exact, so arrays may interleave, as column slices of one buffer do.
  bool overlaps(const Region& other) const { return spans_meet(other) && shares_a_byte(other); }

 private:
  bool spans_meet(const Region& other) const {
    if (is_empty() || other.is_empty()) return false;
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
    if (region.is_empty()) return;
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
