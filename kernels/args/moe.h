// The arguments of the small kernels around the grouped products.
#pragma once

#include "kernels/args/grouped.h"

namespace gs {

// The values are those of gemmsmith/moe.h.
enum class Router : int32_t { kGiven, kSoftmax, kRenormalize, kRenormalizeNaive, kDeepseekV3, kLlama4, kTopK };

// A warp holds a token's choices, and DeepSeek's groups, one to a lane.
constexpr int kMaxTopK = 32;
constexpr int kMaxExpertGroups = 32;

// Each kernel takes any number of whole warps up to its bound, and any grid along x.
constexpr int kRouteThreads = 128;
constexpr int kSortThreads = 512;
constexpr int kCopyRowsThreads = 128;
constexpr int kFinalizeThreads = 256;

constexpr int kFinalizeBlocksPerSm = 3;
constexpr int kFinalizeWidth = 8;  // outputs per thread

// One counter for each grouped product of a call, from which idle blocks take their next item.
constexpr int kWorkCounters = 2;

// Shared memory: a word per expert and warp.
struct RouteArgs {
  const void* logits;
  const float* bias;  // DeepSeek's; may be null
  int32_t* ids;
  float* weights;
  int64_t logit_stride;
  Format logit_format;
  Router router;
  int32_t tokens;
  int32_t experts;  // these two leave out the shared experts
  int32_t top_k;
  int32_t groups;
  int32_t top_groups;
  float scale;
  int32_t shared;            // experts after the others, which are every token's last choices
  int32_t has_shared_gates;  // they have logits too

  GS_PORTABLE int32_t choices() const { return top_k + shared; }
  GS_PORTABLE int32_t logit_count() const { return experts + (has_shared_gates != 0 ? shared : 0); }
};

// Shared memory: a word per expert for each ranking warp, and two more.
struct SortArgs {
  ExpertIds slots;
  int32_t slot_count;
  int32_t top_k;
  int32_t ranking_warps;
  int32_t* row_of_slot;  // -1 where the expert is not here
  int32_t* token_of_row;
  TileMap map;
  uint32_t* work_counters;
  uint32_t* flags;
  TileMap second_map = {};  // for a second product with another tile
};

// Rows are whole 16 bytes, and aligned to them. Scales have the tokens, or the rows, contiguous.
struct CopyRowsArgs {
  const uint8_t* x;
  int64_t x_stride_bytes;
  uint8_t* rows;
  int64_t row_stride_bytes;
  int64_t row_bytes;
  const float* scales;
  float* row_scales;
  int64_t scales_per_row;
  const int32_t* row_of_slot;
  int32_t tokens;
  int32_t top_k;
};

// Makes the tile map from row counts. Shared memory: a word per expert.
struct TileMapArgs {
  const int32_t* counts;  // null: host_counts
  int32_t experts;
  int32_t max_rows;
  RowMap x_rows;
  RowMap bias_rows;
  TileMap map;
  uint32_t* work_counters;
  uint32_t* flags;
  int32_t host_counts[kMaxExperts];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array
};

// What holds an expert's result until the weighted sum. In FP16 it could overflow although the sum does not.
GS_PORTABLE constexpr Format expert_row_format(Format activations) {
  return activations == Format::kFp16 ? Format::kFp32 : activations;
}

struct FinalizeArgs {
  const void* rows;  // the second product's output, in expert_row_format(format); each starts on 16 bytes
  int64_t row_stride;
  const int32_t* row_of_slot;  // null: every slot is its own row
  ExpertIds slots;
  const float* weights;  // null means 1
  uint16_t* out;
  int64_t out_stride;
  int64_t hidden;
  int32_t tokens;
  int32_t top_k;
  Format format;
  uint32_t* flags;
};

}  // namespace gs
