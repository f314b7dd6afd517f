// Holds every element of an output against its range, and everything around it against the poison.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

constexpr uint8_t kPoison = 0xFF;  // NaN in every float format that has one
constexpr int64_t kGuardBytes = 2048;

// What one position holds and should hold.
struct Finding {
  enum class Kind : int32_t { kValue, kScale, kPadding, kOutside, kOutsideScales };

  Kind kind;
  Place place;  // outside: the column is the offset from the first element
  double got;
  Range wanted;
};

struct Tally {
  uint64_t wrong;
  uint64_t strays;  // writes outside the output
  uint64_t first;   // the complement of the first bad position, so that zero means none
  uint64_t digest;

  GS_PORTABLE void add(const Tally& other) {
    wrong += other.wrong;
    strays += other.strays;
    first = other.first > first ? other.first : first;
    digest += other.digest;
  }
};

struct Report {
  Tally tally;
  Finding finding;
};

// Positions count the elements of `out` from its leading guard to its trailing one, then those of `scales` likewise.
struct Compare {
  static constexpr int kNvfp4Block = 16;
  static constexpr int kFp8Block = 128;
  static constexpr int kRun = 8;  // positions to an index of the job

  Array out;
  Array scales;  // NVFP4's, or the FP32 ones of FP8 blocks, which have a row for each block; otherwise absent
  const Expected* expected;
  Report* report;
  int64_t describe;  // a position to store the finding of, or -1

  GS_PORTABLE static int64_t guard_of(const Array& array) { return kGuardBytes * 8 / width_of(array.number); }
  GS_PORTABLE static int64_t positions_of(const Array& array) {
    return array.data == nullptr ? 0 : array.batch * array.batch_stride + 2 * guard_of(array);
  }
  GS_PORTABLE int64_t positions() const { return positions_of(out) + positions_of(scales); }
  GS_PORTABLE int64_t count() const { return (positions() + kRun - 1) / kRun; }

  GS_PORTABLE Range range_at(int64_t part, int64_t row, int64_t column) const {
    const Expected& ends = expected[(part * out.rows + row) * out.columns + column];
    return {ends.low, ends.high};
  }

  GS_PORTABLE bool has_fp8_blocks() const { return scales.data != nullptr && scales.number == Number::kFp32; }

  // FP8 blocks are made from BF16.
  GS_PORTABLE Range unquantized(int64_t part, int64_t row, int64_t column) const {
    const Range range = range_at(part, row, column);
    return has_fp8_blocks() ? range.narrowed_to(Number::kBf16) : range;
  }

  // A code is judged with the scale that was stored, which is judged on its own.
  GS_PORTABLE Range wanted_value(const Place& place) const {
    const Range range = unquantized(place.part, place.row, place.column);
    if (scales.data == nullptr) return range.narrowed_to(out.number);
    if (has_fp8_blocks()) {
      const double inverse = 1 / scales.at(place.part, place.column / kFp8Block, place.row);
      return range.times(Range::around(inverse, inverse * kEpilogueRounding)).narrowed_to(out.number);
    }
    const double scale = scales.at(place.part, place.row, place.column / kNvfp4Block);
    return scale == 0 ? Range{0, 0} : Range{range.low / scale, range.high / scale}.narrowed_to(out.number);
  }

  GS_PORTABLE Range peak_of(int64_t part, int64_t row, int64_t block, int64_t length) const {
    Range peak = {0, 0};
    for (int64_t column = block * length; column < (block + 1) * length && column < out.columns; ++column) {
      const Range range = unquantized(part, row, column);
      peak = {fmax(peak.low, range.smallest()), fmax(peak.high, range.largest())};
    }
    return peak;
  }

  GS_PORTABLE Range wanted_scale(const Place& place) const {
    if (has_fp8_blocks()) {
      const Range peak = peak_of(place.part, place.column, place.row, kFp8Block);
      return Range{peak.low / 448, peak.high / 448}.clamped(0x1p-126, infinite()).narrowed_to(scales.number);
    }
    const Range peak = peak_of(place.part, place.row, place.column, kNvfp4Block);
    return Range{peak.low / 6, peak.high / 6}.narrowed_to(scales.number);
  }

  GS_PORTABLE Finding inspect(int64_t position, uint32_t& code) const {
    const bool is_scale = position >= positions_of(out);
    const Array& array = is_scale ? scales : out;
    const int64_t offset = position - (is_scale ? positions_of(out) : 0) - guard_of(array);
    if (offset >= 0 && offset < array.batch * array.batch_stride) {
      const int64_t in_part = offset % array.batch_stride;
      const Place place = {offset / array.batch_stride, in_part / array.row_stride, in_part % array.row_stride};
      code = array.code_at(array.offset(place.part, place.row, place.column));
      const double got = decode(array.number, code);
      if (place.row < array.rows && place.column < array.columns) {
        return is_scale ? Finding{Finding::Kind::kScale, place, got, wanted_scale(place)}
                        : Finding{Finding::Kind::kValue, place, got, wanted_value(place)};
      }
      const bool ends_a_byte = array.number == Number::kE2m1 && place.column == (array.columns | 1);
      if (array.layout != ScaleLayout::kLinear || (ends_a_byte && array.columns % 2 == 1 && place.row < array.rows)) {
        return {Finding::Kind::kPadding, place, got, {0, 0}};
      }
    }
    code = array.code_at(offset);
    const double poison = 0xFFFFFFFFU >> (32 - width_of(array.number));
    const auto kind = is_scale ? Finding::Kind::kOutsideScales : Finding::Kind::kOutside;
    return {kind, {0, 0, offset}, static_cast<double>(code), {poison, poison}};
  }

  GS_PORTABLE static uint64_t digest_of(uint32_t code, int64_t position) {
    return mix(static_cast<uint64_t>(code) << 32, position);
  }

  GS_PORTABLE Tally tally_at(int64_t position) const {
    uint32_t code = 0;
    const Finding finding = inspect(position, code);
    if (position == describe) report->finding = finding;
    const uint64_t digest = digest_of(code, position);
    if (finding.wanted.holds(finding.got)) return {0, 0, 0, digest};
    const uint64_t stray = finding.kind >= Finding::Kind::kOutside ? 1 : 0;
    return {1 - stray, stray, ~static_cast<uint64_t>(position), digest};
  }

  // The usual case, quickly: the run lies within one row of a 16-bit output, and all of it is right.
  template <Number kNumber>
  GS_PORTABLE bool passes_whole_run(int64_t first, uint64_t& digest) const {
    const int64_t offset = first - guard_of(out);
    if (out.number != kNumber || offset < 0 || offset >= out.batch * out.batch_stride) return false;
    const int64_t in_part = offset % out.batch_stride;
    const Place place = {offset / out.batch_stride, in_part / out.row_stride, in_part % out.row_stride};
    if (place.row >= out.rows || place.column + kRun > out.columns) return false;
    const uint16_t* codes = static_cast<const uint16_t*>(out.data) + offset;
    bool passes = true;
    for (int i = 0; i < kRun; ++i) {
      passes &= range_at(place.part, place.row, place.column + i).narrowed_to(kNumber).holds(decode(kNumber, codes[i]));
      digest += digest_of(codes[i], first + i);
    }
    return passes;
  }

  GS_PORTABLE Tally operator()(int64_t index) const {
    const int64_t first = index * kRun;
    if (uint64_t digest = 0;
        passes_whole_run<Number::kBf16>(first, digest) || passes_whole_run<Number::kFp16>(first, digest)) {
      return {0, 0, 0, digest};
    }
    Tally tally = {};
    for (int64_t position = first; position < first + kRun && position < positions(); ++position)
      tally.add(tally_at(position));
    return tally;
  }
};

}  // namespace gs::verify
