#pragma once

#include "kernels/verify/numbers.h"

namespace gs::verify {

// [batch][rows][columns] numbers on the device under test. Strides count elements; a stride of 0 repeats.
struct Array {
  void* data = nullptr;
  Number number = Number::kFp32;
  ScaleLayout layout = ScaleLayout::kLinear;  // tiled: row_stride is the columns, padded to whole tiles
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  GS_PORTABLE int64_t offset(int64_t part, int64_t row, int64_t column) const {
    const int64_t start = part * batch_stride;
    if (layout == ScaleLayout::kLinear) return start + row * row_stride + column * column_stride;
    if (layout == ScaleLayout::k8x4)
      return start + row / 8 * 8 * row_stride + column / 4 * 32 + row % 8 * 4 + column % 4;
    const int64_t in_tile = row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
    return start + row / 128 * 128 * row_stride + column / 4 * 512 + in_tile;
  }

  // The offset may be negative, to read a guard band.
  GS_PORTABLE uint32_t code_at(int64_t offset) const {
    switch (width_of(number)) {
      case 32: return static_cast<const uint32_t*>(data)[offset];
      case 16: return static_cast<const uint16_t*>(data)[offset];
      case 8: return static_cast<const uint8_t*>(data)[offset];
      default: return static_cast<const uint8_t*>(data)[offset >> 1] >> ((offset & 1) != 0 ? 4 : 0) & 15;
    }
  }

  // Two threads must not set the halves of one byte.
  GS_PORTABLE void set_code(int64_t offset, uint32_t code) const {
    switch (width_of(number)) {
      case 32: static_cast<uint32_t*>(data)[offset] = code; break;
      case 16: static_cast<uint16_t*>(data)[offset] = static_cast<uint16_t>(code); break;
      case 8: static_cast<uint8_t*>(data)[offset] = static_cast<uint8_t>(code); break;
      default:
        uint8_t& both = static_cast<uint8_t*>(data)[offset >> 1];
        both = static_cast<uint8_t>((offset & 1) != 0 ? (both & 0x0F) | code << 4 : (both & 0xF0) | code);
    }
  }

  // The values at `kCount` offsets from `start` on, in one load. False, with nothing read, if they are not aligned.
  template <Number kNumber, int kCount>
  GS_PORTABLE bool read_aligned(int64_t start, double* run) const {
    constexpr int kWidth = width_of(kNumber);
    constexpr int kBytes = kCount * kWidth / 8;
    struct alignas(kBytes < 16 ? kBytes : 16) Words {
      uint32_t at[kBytes / 4];
    };
    const void* address = static_cast<const uint8_t*>(data) + start * kWidth / 8;
    if (start * kWidth % 8 != 0 || reinterpret_cast<uint64_t>(address) % alignof(Words) != 0) return false;
    const Words words = *static_cast<const Words*>(address);
    for (int i = 0; i < kCount; ++i) {
      run[i] = decode(kNumber, words.at[i * kWidth / 32] >> (i * kWidth % 32) & ((1U << kWidth) - 1));
    }
    return true;
  }

  // A constant number makes `decode` several times shorter.
  template <int kCount>
  GS_PORTABLE bool read_quickly(int64_t start, double* run) const {
    switch (number) {
      case Number::kBf16: return read_aligned<Number::kBf16, kCount>(start, run);
      case Number::kFp16: return read_aligned<Number::kFp16, kCount>(start, run);
      case Number::kE4m3: return read_aligned<Number::kE4m3, kCount>(start, run);
      case Number::kE2m1: return read_aligned<Number::kE2m1, kCount>(start, run);
      case Number::kUint4: return read_aligned<Number::kUint4, kCount>(start, run);
      default: return false;
    }
  }

  GS_PORTABLE double at(int64_t part, int64_t row, int64_t column) const {
    return decode(number, code_at(offset(part, row, column)));
  }
  GS_PORTABLE double at_or(double absent, int64_t part, int64_t row, int64_t column) const {
    return data == nullptr ? absent : at(part, row, column);
  }
};

// The places of [batch][rows][columns], counted in that order.
struct Place {
  int64_t part;
  int64_t row;
  int64_t column;

  GS_PORTABLE static Place of(int64_t index, int64_t rows, int64_t columns) {
    const int64_t line = index / columns;
    return {line / rows, line % rows, index % columns};
  }
};

}  // namespace gs::verify
