// Loads from any address, as 16-byte loads of the aligned chunks around it and a shift in registers.
#pragma once

#include "kernels/args/portable.h"
#include "kernels/args/unroll.h"

namespace gs {

constexpr int kVectorBytes = 16;

struct alignas(kVectorBytes) Vector {
  uint32_t words[4];
};

GS_PORTABLE int misalignment_of(const void* address) {
  return static_cast<int>(reinterpret_cast<uint64_t>(address) % kVectorBytes);
}

// The low word of high:low >> bits, for bits below 32.
GS_PORTABLE uint32_t funnel_shift(uint32_t low, uint32_t high, int bits) {
#ifdef __CUDACC__
  return __funnelshift_r(low, high, bits);
#else
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> bits);
#endif
}

// `kWords` words. Loading and reading are apart, so that many loads can be in flight. A chunk may begin before the
// array, but never before its allocation, which is aligned.
template <int kWords>
class UnalignedWords {
 public:
  static constexpr int kBytes = 4 * kWords;

  // The array must go on for a vector after the words.
  GS_PORTABLE void load(const uint8_t* from) {
    offset_ = misalignment_of(from);
    const auto* chunks = reinterpret_cast<const Vector*>(from - offset_);
    GS_UNROLL
    for (int i = 0; i < kChunks; ++i) put(i, i + 1 < kChunks || offset_ != 0 ? chunks[i] : Vector{});
  }

  // Only the first `bytes` are wanted, if any, and nothing from `array_end` on may be read.
  GS_PORTABLE void load_first(const uint8_t* from, int bytes, const uint8_t* array_end) {
    offset_ = misalignment_of(from);
    const int64_t room = array_end - from;
    const int readable = offset_ + (room < kBytes + kVectorBytes ? static_cast<int>(room) : kBytes + kVectorBytes);
    const int wanted = bytes > 0 ? offset_ + (bytes < kBytes ? bytes : kBytes) : 0;
    GS_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const int first = i * kVectorBytes;
      const uint8_t* chunk = from - offset_ + first;
      put(i, first < wanted && first + kVectorBytes <= readable ? *reinterpret_cast<const Vector*>(chunk) : Vector{});
    }
    const int tail_start = readable / kVectorBytes * kVectorBytes;
    if (tail_start >= wanted) return;
    const Vector tail = load_bytes(from - offset_ + tail_start, readable - tail_start);
    GS_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      if (i * kVectorBytes == tail_start) put(i, tail);
    }
  }

  // Once for each load.
  GS_PORTABLE void read(uint32_t (&words)[kWords]) {
    if (offset_ != 0) {
      GS_UNROLL
      for (int i = 0; i < kWords + 2; ++i) held_[i] = (offset_ & 8) != 0 ? held_[i + 2] : held_[i];
      GS_UNROLL
      for (int i = 0; i < kWords + 1; ++i) held_[i] = (offset_ & 4) != 0 ? held_[i + 1] : held_[i];
      GS_UNROLL
      for (int i = 0; i < kWords; ++i) held_[i] = funnel_shift(held_[i], held_[i + 1], 8 * (offset_ & 3));
    }
    GS_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = held_[i];
  }

 private:
  static constexpr int kChunks = kWords / 4 + 1;

  GS_PORTABLE static Vector load_bytes(const uint8_t* from, int count) {
    Vector vector = {};
    GS_NO_UNROLL
    for (int at = count - 1; at >= 0; --at) {
      for (int i = 3; i > 0; --i) vector.words[i] = funnel_shift(vector.words[i - 1], vector.words[i], 24);
      vector.words[0] = vector.words[0] << 8 | from[at];
    }
    return vector;
  }

  GS_PORTABLE void put(int chunk, Vector vector) {
    GS_UNROLL
    for (int i = 0; i < 4; ++i) held_[4 * chunk + i] = vector.words[i];
  }

  uint32_t held_[kWords + 4];
  int offset_;
};

// Makes zeros of all but the first `bytes`, which may be negative or more than there are.
template <int kWords>
GS_PORTABLE void keep_first_bytes(uint32_t (&words)[kWords], int bytes) {
  GS_UNROLL
  for (int i = 0; i < kWords; ++i) {
    const int kept = bytes - 4 * i;
    if (kept < 4) words[i] &= kept > 0 ? (1U << 8 * kept) - 1 : 0;
  }
}

}  // namespace gs
