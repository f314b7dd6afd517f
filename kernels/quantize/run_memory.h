// Loads and stores of up to 16 neighbouring values: by 16 bytes where the alignment allows, and otherwise one by one.
#pragma once

#include "kernels/args/quantize.h"
#include "kernels/formats/half_pair.h"

#ifdef __CUDACC__
#include "kernels/primitives/global_memory.h"
#endif

namespace gs {

using RunValues = float[kQuantizeRun];

// The values after the first `count` are zeros.
GS_PORTABLE void load_run(const void* array, Format format, int64_t first, int count, RunValues& values) {
#ifdef __CUDACC__
  const bool is_fp32 = format == Format::kFp32;
  const uint8_t* start = static_cast<const uint8_t*>(array) + first * (is_fp32 ? 4 : 2);
  if (count == kQuantizeRun && reinterpret_cast<uint64_t>(start) % 16 == 0) {
    const auto* from = reinterpret_cast<const Words<4>*>(start);
    if (is_fp32) {
      const Words<4> words[4] = {from[0], from[1], from[2], from[3]};
      for (int i = 0; i < kQuantizeRun; ++i) values[i] = float_from_bits(words[i / 4].at[i % 4]);
      return;
    }
    const Words<4> words[2] = {from[0], from[1]};
    for (int i = 0; i < kQuantizeRun; ++i) values[i] = pair_half(format, words[i / 8].at[i / 2 % 4], i % 2);
    return;
  }
#endif
  for (int i = 0; i < kQuantizeRun; ++i) values[i] = i < count ? load_as_float(array, format, first + i) : 0;
}

// 16-bit values as they lie in memory. Nothing here waits for them, so several such loads are in flight together.
struct RunPairs {
  uint32_t pairs[kQuantizeRun / 2] = {};

  GS_PORTABLE RunPairs(const void* array, int64_t first, int count) {
    if (array == nullptr) return;
    const uint16_t* start = static_cast<const uint16_t*>(array) + first;
#ifdef __CUDACC__
    if (count == kQuantizeRun && reinterpret_cast<uint64_t>(start) % 16 == 0) {
      const Words<4> words[2] = {reinterpret_cast<const Words<4>*>(start)[0],
                                 reinterpret_cast<const Words<4>*>(start)[1]};
      for (int i = 0; i < kQuantizeRun / 2; ++i) pairs[i] = words[i / 4].at[i % 4];
      return;
    }
#endif
    for (int i = 0; i < kQuantizeRun; ++i) pairs[i / 2] |= i < count ? uint32_t{start[i]} << (i % 2 * 16) : 0;
  }

  GS_PORTABLE float at(Format format, int index) const { return pair_half(format, pairs[index / 2], index % 2); }
};

// Stores the first `bytes` of them, at an offset in bytes.
template <int kWords>
GS_PORTABLE void store_words(void* array, int64_t offset, int bytes, const uint32_t (&words)[kWords]) {
  uint8_t* out = static_cast<uint8_t*>(array) + offset;
#ifdef __CUDACC__
  if (bytes >= 4 * kWords && reinterpret_cast<uint64_t>(out) % (4 * kWords) == 0) {
    Words<kWords> whole;
    for (int i = 0; i < kWords; ++i) whole.at[i] = words[i];
    *reinterpret_cast<Words<kWords>*>(out) = whole;
    return;
  }
#endif
  for (int i = 0; i < 4 * kWords; ++i) {
    if (i < bytes) out[i] = static_cast<uint8_t>(words[i / 4] >> (8 * (i % 4)));
  }
}

// `format` is BF16 or FP16.
GS_PORTABLE void store_run(void* array, Format format, int64_t first, int count, const RunValues& values) {
  for (int start = 0; start < kQuantizeRun; start += 8) {
    uint32_t pairs[4];
    for (int i = 0; i < 4; ++i) pairs[i] = make_pair(format, values[start + 2 * i], values[start + 2 * i + 1]);
    store_words(array, 2 * (first + start), 2 * (count - start), pairs);
  }
}

}  // namespace gs
