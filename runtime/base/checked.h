#pragma once

#include <cstdint>
#include <limits>

namespace gs {

// A non-negative size whose arithmetic saturates. Overflow sticks and is larger than every limit, so the gate rejects
// it without each planner testing for it.
class Size {
 public:
  static constexpr int64_t kOverflow = std::numeric_limits<int64_t>::max();

  constexpr Size(int64_t value = 0) : value_(value < 0 ? kOverflow : value) {}  // NOLINT(google-explicit-constructor)

  constexpr int64_t value() const { return value_; }
  constexpr bool overflowed() const { return value_ == kOverflow; }

  friend constexpr Size operator+(Size a, Size b) {
    int64_t sum = 0;
    return __builtin_add_overflow(a.value_, b.value_, &sum) ? kOverflow : sum;
  }
  friend constexpr Size operator*(Size a, Size b) {
    int64_t product = 0;
    const bool wrapped = __builtin_mul_overflow(a.value_, b.value_, &product);
    return wrapped || a.overflowed() || b.overflowed() ? kOverflow : product;
  }
  friend constexpr bool operator==(Size a, Size b) { return a.value_ == b.value_; }
  friend constexpr bool operator<(Size a, Size b) { return a.value_ < b.value_; }
  friend constexpr bool operator>(Size a, Size b) { return b < a; }

 private:
  int64_t value_;
};

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return value / divisor + (value % divisor != 0 ? 1 : 0); }
constexpr Size ceil_div(Size value, int64_t divisor) {
  return value.overflowed() ? value : Size(ceil_div(value.value(), divisor));
}
constexpr Size round_up(Size value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace gs
