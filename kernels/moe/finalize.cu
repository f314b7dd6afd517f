// Adds each token's rows, times their routing weights, in FP32 and in the order of the slots.
//
// The routing is read before the wait. It is complete by then: the first product lets no kernel start until it is.
#include "kernels/formats/half_pair.h"
#include "kernels/moe/tile_map.h"
#include "kernels/primitives/pdl.h"

namespace gs {
namespace {

constexpr int kVectorsInFlight = 8;  // of 16 bytes

using Sums = float[kFinalizeWidth];

// Lane i holds the token's ith choice.
struct Choice {
  int32_t row = -1;
  float weight = 0;
  bool is_bad = false;
};

GS_DEVICE Choice read_choice(const FinalizeArgs& args, int64_t token) {
  if (lane_index() >= args.top_k || token >= args.tokens) return {};
  const auto slot = static_cast<int32_t>(token * args.top_k + lane_index());
  const float weight = args.weights != nullptr ? args.weights[slot] : 1;
  if (args.row_of_slot != nullptr) return {args.row_of_slot[slot], weight, false};
  const int32_t id = args.slots.ids[slot];
  return {args.slots.local(id) >= 0 ? slot : -1, weight, args.slots.is_bad(id)};
}

// A thread's columns of one expert's row.
template <Format kRowFormat>
struct RowColumns {
  static constexpr int kValueBytes = bits_of(kRowFormat) / 8;
  static constexpr int kVectors = kFinalizeWidth * kValueBytes / 16;

  uint4 vectors[kVectors];

  GS_DEVICE void load(const void* rows, int64_t index) {
    const auto* from = reinterpret_cast<const uint4*>(static_cast<const uint8_t*>(rows) + index * kValueBytes);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) vectors[i] = __ldcs(from + i);
  }

  GS_DEVICE float operator[](int column) const {
    const int word = column * kValueBytes / 4;
    const uint4& vector = vectors[word / 4];
    const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
    if constexpr (kRowFormat == Format::kFp32) return float_from_bits(words[word % 4]);
    return pair_half(kRowFormat, words[word % 4], column % 2);
  }
};

template <Format kRowFormat>
GS_DEVICE void add_rows(const FinalizeArgs& args, const Choice& choice, int64_t column, Sums& sums) {
  constexpr int kRowsInFlight = kVectorsInFlight / RowColumns<kRowFormat>::kVectors;
  for (int first = 0; first < args.top_k; first += kRowsInFlight) {
    RowColumns<kRowFormat> loaded[kRowsInFlight] = {};
    bool exists[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int32_t row = __shfl_sync(kWholeWarp, choice.row, first + i);
      exists[i] = row >= 0 && column < args.hidden;
      if (exists[i]) loaded[i].load(args.rows, row * args.row_stride + column);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const float weight = __shfl_sync(kWholeWarp, choice.weight, first + i);
      if (!exists[i]) continue;
#pragma unroll
      for (int j = 0; j < kFinalizeWidth; ++j) sums[j] = fmaf(weight, loaded[i][j], sums[j]);
    }
  }
}

template <Format kFormat>
GS_DEVICE void finalize_columns(const FinalizeArgs& args, const Choice& choice, int64_t token, int64_t column) {
  Sums sums = {};
  add_rows<expert_row_format(kFormat)>(args, choice, column, sums);
  uint16_t* out = args.out + token * args.out_stride + column;
  if (column + kFinalizeWidth <= args.hidden && reinterpret_cast<uint64_t>(out) % sizeof(uint4) == 0) {
    *reinterpret_cast<uint4*>(out) = {make_pair(kFormat, sums[0], sums[1]), make_pair(kFormat, sums[2], sums[3]),
                                      make_pair(kFormat, sums[4], sums[5]), make_pair(kFormat, sums[6], sums[7])};
    return;
  }
#pragma unroll
  for (int j = 0; j < kFinalizeWidth; ++j) {
    if (column + j < args.hidden) out[j] = float_to_half(kFormat, sums[j]);
  }
}

}  // namespace
}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kFinalizeThreads, gs::kFinalizeBlocksPerSm)
    GS_ENTRY(const __grid_constant__ gs::FinalizeArgs args) {
  using namespace gs;
  ptx::pdl_launch_dependents();

  constexpr int kWarpWidth = kLanes * kFinalizeWidth;
  const int64_t segments = (args.hidden + kWarpWidth - 1) / kWarpWidth;
  const int64_t warps = warp_count();
  const int64_t stride = gridDim.x * warps;
  const int64_t first = blockIdx.x * warps + warp_index();
  Choice next = read_choice(args, first / segments);
  ptx::pdl_wait();
  for (int64_t item = first, token = first / segments, next_token = 0; token < args.tokens;
       item += stride, token = next_token) {
    const int64_t column = (item - token * segments) * kWarpWidth + lane_index() * kFinalizeWidth;
    const Choice choice = next;
    next_token = (item + stride) / segments;
    next = read_choice(args, next_token);  // an item ahead, so that the rows' loads never wait for it
    if (choice.is_bad) flag_bad_index(args.flags);
    if (args.format == Format::kFp16) {
      finalize_columns<Format::kFp16>(args, choice, token, column);
    } else {
      finalize_columns<Format::kBf16>(args, choice, token, column);
    }
  }
}
