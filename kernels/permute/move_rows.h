// A thread takes kBytes of a destination row, looks up once where they come from, and moves them in kRows rows.
// Adjacent threads take adjacent bytes, so stores are coalesced however the features are shuffled.
#pragma once

#include "kernels/args/permute.h"
#include "kernels/formats/half_pair.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"

namespace gs {

// kBytes in each row of a tensor, from some row on. Each access moves on a row, so that one address serves them all.
template <int kBytes>
class Strip {
 public:
  static constexpr int kWords = (kBytes + 3) / 4;
  using Vector = Words<kWords>;

  GS_DEVICE Strip(const PermuteTensor& tensor, int64_t row, int64_t byte)
      : address_(tensor.address + row * tensor.stride_bytes + byte), stride_(tensor.stride_bytes) {}

  GS_DEVICE Vector load() {
    if constexpr (kBytes == 2) {
      return {*next<uint16_t>()};
    } else {
      return *next<Vector>();
    }
  }

  GS_DEVICE void store(const Vector& vector) {
    if constexpr (kBytes == 2) {
      *next<uint16_t>() = static_cast<uint16_t>(vector.at[0]);
    } else {
      *next<Vector>() = vector;
    }
  }

 private:
  template <class Type>
  GS_DEVICE Type* next() {
    auto* pointer = static_cast<Type*>(__cvta_global_to_generic(address_));
    address_ += stride_;
    return pointer;
  }

  uint64_t address_;
  int64_t stride_;
};

// The FP32 sums of one word's numbers. They start at -0, which leaves any first term as it is.
struct WordSum {
  float low = -0.0F;
  float high = -0.0F;

  GS_DEVICE void add(Format format, uint32_t word) {
    low += format == Format::kFp32 ? float_from_bits(word) : pair_half(format, word, 0);
    high += pair_half(format, word, 1);
  }
  GS_DEVICE uint32_t word(Format format) const {
    return format == Format::kFp32 ? bits_from_float(low) : make_pair(format, low, high);
  }
};

template <int kBytes, int kRows>
class RowMover {
  using Rows = Strip<kBytes>;
  using Vector = typename Rows::Vector;

 public:
  GS_DEVICE RowMover(const PermuteArgs& args, int64_t first_row, int64_t byte)
      : args_(args),
        first_row_(first_row),
        rows_(static_cast<int>(min(args.m - first_row, int64_t{kRows}))),
        byte_(byte),
        entry_(args.table[byte >> args.granule_bytes_log2]),
        to_(args.operands.destinations[entry_.destination()], first_row, byte) {}

  GS_DEVICE void run() {
    if (entry_.kind() == PermuteEntry::Kind::kCopy && rows_ == kRows) return copy_all();
    if (entry_.kind() == PermuteEntry::Kind::kSum) {
#pragma unroll 1
      for (int row = 0; row < rows_; row += kFewRows) add_up(row);
      return;
    }
#pragma unroll 1
    for (int row = 0; row < rows_; row += kFewRows) copy_or_zero(row);
  }

 private:
  // The rarer paths take fewer rows at a time, so that they do not set the kernel's register count.
  static constexpr int kFewRows = kRows < 8 / Rows::kWords ? kRows : 8 / Rows::kWords;

  GS_DEVICE Rows source_of(PermuteEntry entry, int row) const {
    const int64_t in_granule = byte_ & ((int64_t{1} << args_.granule_bytes_log2) - 1);
    return {args_.operands.sources[entry.source()], first_row_ + row,
            (entry.index() << args_.granule_bytes_log2) + in_granule};
  }

  GS_DEVICE void copy_all() {
    Rows from = source_of(entry_, 0);
    Vector vectors[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) vectors[i] = from.load();
#pragma unroll
    for (int i = 0; i < kRows; ++i) to_.store(vectors[i]);
  }

  GS_DEVICE void load_few(PermuteEntry entry, int row, Vector (&vectors)[kFewRows]) const {
    Rows from = source_of(entry, row);
#pragma unroll
    for (int i = 0; i < kFewRows; ++i) {
      if (row + i < rows_) vectors[i] = from.load();
    }
  }

  GS_DEVICE void store_few(int row, const Vector (&vectors)[kFewRows]) {
#pragma unroll
    for (int i = 0; i < kFewRows; ++i) {
      if (row + i < rows_) to_.store(vectors[i]);
    }
  }

  GS_DEVICE void copy_or_zero(int row) {
    Vector vectors[kFewRows] = {};
    if (entry_.kind() == PermuteEntry::Kind::kCopy) load_few(entry_, row, vectors);
    store_few(row, vectors);
  }

  GS_DEVICE void add_up(int row) {
    constexpr int kWords = Rows::kWords;
    Vector vectors[kFewRows] = {};
    WordSum sums[kFewRows * kWords];
    for (const PermuteEntry* term = args_.table + entry_.index();; ++term) {
      load_few(*term, row, vectors);
#pragma unroll
      for (int i = 0; i < kFewRows * kWords; ++i) sums[i].add(args_.format, vectors[i / kWords].at[i % kWords]);
      if (term->kind() == PermuteEntry::Kind::kCopy) break;
    }
#pragma unroll
    for (int i = 0; i < kFewRows * kWords; ++i) vectors[i / kWords].at[i % kWords] = sums[i].word(args_.format);
    store_few(row, vectors);
  }

  const PermuteArgs& args_;
  int64_t first_row_;
  int rows_;
  int64_t byte_;  // in the destinations laid side by side
  PermuteEntry entry_;
  Rows to_;
};

// Columns run fastest, so that the parts of a source row are read close in time and share its sectors in the L2.
template <int kBytes, int kRows>
GS_DEVICE void move_rows(const PermuteArgs& args) {
  const uint64_t vectors = args.row_bytes / kBytes;
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();
  for_each_index((args.m + kRows - 1) / kRows * vectors, [&](uint64_t index) {
    const uint64_t group = index / vectors;
    RowMover<kBytes, kRows>(args, group * kRows, (index - group * vectors) * kBytes).run();
  });
}

}  // namespace gs
