// Packs and unpacks formats/lossless.h, with the same bytes on the host and the device.
//
// Packing takes three passes, so that slots are dealt out in order, and a matrix that is refused leaves the one before
// it in place. They talk through the matrix's directory, which has a word for each block and one for the total.
//   survey   writes how many of each block's strips spill
//   number   turns those counts into each block's first slot, or marks them all as refused
//   encode   writes the blocks and the slots
// In a pass the members of a team each work out one number, and then go on with all of those.
#pragma once

#include "kernels/formats/packed.h"
#include "kernels/pack/lossless_row_pair.h"
#include "kernels/pack/report.h"

namespace gs {

// Plain weights and their packed form. Strides count elements.
template <class Plain, class Packed>
struct LosslessMatrices {
  PackedLayout layout;
  int64_t batch;
  Plain* plain;
  int64_t row_stride;
  int64_t batch_stride;
  Packed* packed;

  // Blocks are counted over the whole batch.
  struct Block {
    int64_t part;
    int64_t index;  // in its matrix
    int64_t first_tile_row;
    int64_t k;
  };

  GS_PORTABLE int64_t blocks() const { return batch * layout.blocks(); }
  GS_PORTABLE Packed* matrix(int64_t part) const { return packed + part * layout.bytes(); }

  GS_PORTABLE Block block_at(int64_t index) const {
    const int64_t part = index / layout.blocks();
    const int64_t in_matrix = index - part * layout.blocks();
    const int64_t row_tile = in_matrix / layout.k_blocks();
    return {part, in_matrix, row_tile * kPackedRows, (in_matrix - row_tile * layout.k_blocks()) * kPackedK};
  }

  // A row's part of a block. Padding has a count of 0.
  struct Run {
    Plain* weights;
    int count;
  };

  GS_PORTABLE Run run_of(const Block& block, int row_pair, int row) const {
    const int64_t weight_row = layout.rows.row_at(block.first_tile_row + row_in_tile(row_pair, row));
    if (weight_row < 0) return {nullptr, 0};
    return {plain + (block.part * batch_stride + weight_row * row_stride + block.k),
            static_cast<int>(layout.k - block.k < kPackedK ? layout.k - block.k : kPackedK)};
  }
};

struct LosslessPackJob : LosslessMatrices<const uint16_t, uint8_t> {
  enum class Pass : int32_t { kSurvey, kNumber, kEncode };

  static constexpr int kRowPairs = kPackedRows / 2;  // a block's team
  static constexpr int kNumberers = 256;             // a matrix's team

  uint32_t* status;
  Pass pass;
  // For verification, whose exact data would have no exceptions: treats some ordinary weights as such.
  int32_t invents_exceptions;

  GS_PORTABLE bool is_refused(const Block& block) const {
    return pass == Pass::kEncode && directory(block.part)[block.index] == kRefused;
  }

  // Returns the row pair's number for its team.
  GS_PORTABLE uint8_t analyse(const Block& block, int row_pair, LosslessRowPair& pair) const {
    GS_UNROLLED
    for (int row = 0; row < 2; ++row) {
      const Run run = run_of(block, row_pair, row);
      pair.rows[row].load(run.weights, run.count);
    }
    pair.rows[0].choose_power();
    pair.rows[1].choose_power();
    if (!pair.rows[0].is_finite() || !pair.rows[1].is_finite()) return kNotFinite;
    if (invents_exceptions != 0) {
      if (block.index % 16 == 0 && row_pair == 8) return Lossless::kPatches + 1;
      invent_exception(block, row_pair, pair);
    }
    return static_cast<uint8_t>(pair.exceptions());
  }

  GS_PORTABLE void finish(const Block& block, int row_pair, const LosslessRowPair& pair,
                          const uint8_t (&counts)[kRowPairs]) const {
    if (pass == Pass::kEncode) return encode(block, row_pair, pair, counts);
    if (row_pair != 0) return;
    bool is_finite = true;
    for (const uint8_t count : counts) is_finite = is_finite && count != kNotFinite;
    directory(block.part)[block.index] = is_finite ? spilled_strips(counts, kPackedStrips) : kRefused;
  }

  // The slots that one numberer's blocks ask for.
  GS_PORTABLE uint64_t count_slots(int64_t part, int numberer) const {
    uint64_t sum = 0;
    for (int64_t at = share_start(numberer); at < share_start(numberer + 1); ++at) sum += directory(part)[at];
    return sum;
  }

  GS_PORTABLE void number_slots(int64_t part, int numberer, const uint64_t (&sums)[kNumberers]) const {
    uint64_t next = 0;
    uint64_t total = 0;
    for (int other = 0; other < kNumberers; ++other) {
      if (other == numberer) next = total;
      total += sums[other];
    }
    const bool fits = total <= static_cast<uint64_t>(layout.spill_slots());
    uint32_t* words = directory(part);
    for (int64_t at = share_start(numberer); at < share_start(numberer + 1); ++at) {
      const uint32_t count = words[at];
      words[at] = fits ? static_cast<uint32_t>(next) : kRefused;
      next += count;
    }
    const int64_t last = layout.blocks() + numberer;  // the total, and then the padding
    if (layout.directory_offset() + 4 * last < layout.bytes()) {
      words[last] = numberer == 0 ? static_cast<uint32_t>(total) : 0;
    }
    if (!fits && numberer == 0) report_flags(status, total >= kRefused ? kFlagNotFinite : kFlagWeightRange);
  }

 private:
  static constexpr uint8_t kNotFinite = 255;        // as a row pair's count
  static constexpr uint32_t kRefused = 0xFFFFFFFF;  // in the directory

  GS_PORTABLE uint32_t* directory(int64_t part) const {
    return reinterpret_cast<uint32_t*>(matrix(part) + layout.directory_offset());
  }

  GS_PORTABLE int64_t share_start(int numberer) const { return layout.blocks() * numberer / kNumberers; }

  // Of the first row pairs of a strip.
  GS_PORTABLE static int exceptions_in(const uint8_t (&counts)[kRowPairs], int strip, int row_pairs = 8) {
    int sum = 0;
    for (int i = 0; i < 8; ++i) sum += i < row_pairs ? counts[8 * strip + i] : 0;
    return sum;
  }

  // Among the first of a block.
  GS_PORTABLE static uint32_t spilled_strips(const uint8_t (&counts)[kRowPairs], int strips) {
    uint32_t spilled = 0;
    for (int strip = 0; strip < strips; ++strip) spilled += exceptions_in(counts, strip) > Lossless::kPatches ? 1 : 0;
    return spilled;
  }

  // In one row pair of eight. Never at k = 0, where a patch with nothing to flip would end the strip's list.
  GS_PORTABLE void invent_exception(const Block& block, int row_pair, LosslessRowPair& pair) const {
    const uint32_t hash = static_cast<uint32_t>(block.index * kRowPairs + row_pair) * 0x9E3779B1;
    const uint32_t choice = (hash ^ hash >> 15) * 0x85EBCA6B >> 22;
    const auto k = static_cast<int>(choice % kPackedK);
    GS_UNROLLED
    for (int row = 0; row < 2; ++row) {
      const bool is_chosen = static_cast<int>(choice / kPackedK) == row;
      const bool is_weight = k > 0 && k < run_of(block, row_pair, row).count;
      pair.rows[row].add_exceptions(is_chosen && is_weight ? uint64_t{1} << k : 0);
    }
  }

  GS_PORTABLE void encode(const Block& block, int row_pair, const LosslessRowPair& pair,
                          const uint8_t (&counts)[kRowPairs]) const {
    uint8_t* bytes = matrix(block.part) + block.index * kLosslessBlockBytes;
    uint8_t* slots = matrix(block.part) + layout.spills_offset();
    const uint32_t* first_slots = directory(block.part);
    const int strip = row_pair / 8;
    if (const int patches = exceptions_in(counts, strip); patches <= Lossless::kPatches) {
      pair.write_patched(bytes, row_pair, exceptions_in(counts, strip, row_pair % 8), patches);
    } else {
      pair.write_spilled(bytes, row_pair, slots, first_slots[block.index] + spilled_strips(counts, strip));
    }
    for (int64_t unused = first_slots[layout.blocks()] + block.index; unused < layout.spill_slots();
         unused += layout.blocks()) {
      reinterpret_cast<StepWords*>(slots + unused * kSpillBytes)[row_pair] = {};
    }
  }
};

// An index is one thread's part of a block.
struct LosslessUnpackJob : LosslessMatrices<uint16_t, const uint8_t> {
  static constexpr int kThreads = 32 * kPackedStrips;

  GS_PORTABLE int64_t count() const { return blocks() * kThreads; }

  GS_PORTABLE void operator()(int64_t index) const {
    const Block block = block_at(index / kThreads);
    const auto thread = static_cast<int>(index % kThreads);
    uint32_t pairs[kPackedSteps][4];
    Lossless::read(matrix(block.part) + block.index * kLosslessBlockBytes, thread, 0,
                   spills_of(layout, matrix(block.part)), pairs);
    GS_UNROLLED
    for (int row = 0; row < 2; ++row) {
      const Run run = run_of(block, thread / 4, row);
      const bool takes_pairs = run.count == kPackedK && reinterpret_cast<uint64_t>(run.weights) % 4 == 0;
      GS_UNROLLED
      for (int i = 0; i < 2 * kPackedSteps; ++i) {
        const uint32_t pair = pairs[i / 2][i % 2 * 2 + row];
        const int k = 8 * i + 2 * (thread % 4);
        if (takes_pairs) {
          copy_as<uint32_t>(run.weights + k, &pair);
        } else {
          if (k < run.count) run.weights[k] = static_cast<uint16_t>(pair);
          if (k + 1 < run.count) run.weights[k + 1] = static_cast<uint16_t>(pair >> 16);
        }
      }
    }
  }
};

}  // namespace gs
