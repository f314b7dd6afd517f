// Copies rows of any alignment into aligned ones, and pads them with zeros. One launch serves x and the weights.
#pragma once

#include "kernels/args/divisor.h"
#include "kernels/formats/e4m3_words.h"
#include "kernels/primitives/unaligned_load.h"

namespace gs {

// Strides are in bytes.
template <class Byte>
struct RowArray {
  Byte* data;
  int64_t row_stride;
  int64_t part_stride;

  GS_PORTABLE Byte* row(int part, int index) const { return data + part * part_stride + index * row_stride; }
};

// Its chunks are the vectors of the destination, by part and row.
struct RowCopy {
  RowArray<const uint8_t> from;
  RowArray<uint8_t> to;
  const uint8_t* from_end;
  int32_t row_bytes;
  Divisor rows;  // of a part
  Divisor row_chunks;
  int32_t chunks;
  int32_t first_run;    // among those of the whole job
  int32_t interleaves;  // FP8 columns, for MXFP4 weights
};

// A run is kRunLanes indices, which take turns along kRunChunks chunks.
struct RealignJob {
  static constexpr int kMostCopies = 2;
  static constexpr int kRunLanes = 32;
  static constexpr int kInFlight = 4;
  static constexpr int kRunChunks = kRunLanes * kInFlight;

  RowCopy copies[kMostCopies];
  int32_t copy_count;
  int32_t runs;

  GS_PORTABLE int64_t count() const { return int64_t{runs} * kRunLanes; }

  GS_PORTABLE void operator()(int64_t index) const {
    const auto run = static_cast<int32_t>(index / kRunLanes);
    int which = 0;
    while (which + 1 < copy_count && run >= copies[which + 1].first_run) ++which;
    const RowCopy& copy = copies[which];
    const int first = (run - copy.first_run) * kRunChunks + static_cast<int>(index % kRunLanes);

    UnalignedWords<4> loaded[kInFlight];
    Chunk chunks[kInFlight];
    GS_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      chunks[i] = chunk_at(copy, first + i * kRunLanes);
      loaded[i].load_first(chunks[i].from, chunks[i].given_bytes, copy.from_end);
    }
    GS_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      Vector vector;
      loaded[i].read(vector.words);
      if (chunks[i].given_bytes < kVectorBytes) keep_first_bytes(vector.words, chunks[i].given_bytes);
      if (copy.interleaves != 0) interleave_columns(vector.words);
      if (chunks[i].to != nullptr) *reinterpret_cast<Vector*>(chunks[i].to) = vector;
    }
  }

 private:
  struct Chunk {
    const uint8_t* from;
    uint8_t* to;      // null past the last
    int given_bytes;  // the source has these, and any others are zeros
  };

  GS_PORTABLE static Chunk chunk_at(const RowCopy& copy, int index) {
    if (index >= copy.chunks) return {copy.from.data, nullptr, 0};
    const int line = copy.row_chunks.quotient(index);
    const int part = copy.rows.quotient(line);
    const int row = line - part * copy.rows.value;
    const int start = (index - line * copy.row_chunks.value) * kVectorBytes;
    return {copy.from.row(part, row) + start, copy.to.row(part, row) + start, copy.row_bytes - start};
  }
};

}  // namespace gs
