// The token loader that gathers rows of x as it loads them. TMA cannot, so the loader warps use cp.async, 16 bytes a
// thread, and apply the swizzle themselves. Rows that are already in order come by TMA, unless they fill little of the
// tile.
//
// Eight threads copy a row. Past the item's last row a stage holds zeros or stale rows: a row of x reaches only its own
// outputs, and those are never stored.
#pragma once

#include "kernels/gemm/sm90/tma_loaders.h"
#include "kernels/primitives/cp_async.h"

namespace gs {

class GatheredTokens : public GroupedRows {
 public:
  using Args = GroupedKernelArgs<Sm90Args>;

  static constexpr bool kUsesCpAsync = true;

  GS_DEVICE static int expected_bytes(const Args& args, const WorkItem& item) {
    return gathers(args, item) ? 0 : Tile::kTokenStageBytes;
  }

  GS_DEVICE void begin(const Args& args, const WorkItem& item, int thread) {
    in_order_.begin(args, item, thread);
    if (!gathers(args, item)) return;
    const int first = item.token + thread / 8;
    const auto read_rows = [&](const auto& row_of) {
#pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        const int token = first + copy * kCopyRows;
        const int row = row_of(min(token, item.token_end - 1));
        rows_[copy] = token < item.token_end ? row : -1;
      }
    };
    // Apart from the other cases, so that the loads of the map are in flight together.
    if (args.x_rows.rows != nullptr)
      return read_rows([&](int token) { return args.x_rows.checked(args.x_rows.rows[token]); });
    read_rows([&](int token) { return Tile::kTokens == kSlotTileRows ? source_row(args, item, token) : token; });
  }

  GS_DEVICE void load(const Args& args, const WorkItem& item, int step, int slot, uint32_t full, int thread) const {
    if (!gathers(args, item)) return in_order_.load(args, item, step, slot, full, thread);
    const int offset = step * Tile::kChunks * kChunkBytes + thread % 8 * 16;
    const int bytes_left = args.gathered.row_bytes - offset;
    const uint8_t* column = args.gathered.data + offset;
    const uint32_t stage = shared_address(token_stage(args.core, slot));
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (copy % kCopiesTogether == 0 && copy > 0 && item.token + copy * kCopyRows >= item.token_end) break;
      if ((copy + 1) * kCopyRows > Tile::kTokens && thread / 8 + copy * kCopyRows >= Tile::kTokens) break;
      const uint8_t* from = stepped(column, rows_[copy], args.gathered.stride_bytes);
      const int swizzled = (thread ^ (thread / 8 + copy % 2 * kCopyRows)) % 8;
      const uint32_t to = stage + thread / 8 * kChunkBytes + swizzled * 16 + copy * kCopyRows * kChunkBytes;
#pragma unroll
      for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
        ptx::cp_async_16_or_zero(to + chunk * Tile::kTokens * kChunkBytes, from + chunk * kChunkBytes,
                                 rows_[copy] < (chunk * kChunkBytes < bytes_left ? 0 : kPastEveryRow));
      }
    }
  }

 private:
  static constexpr int kPastEveryRow = 0x7FFFFFFF;
  static constexpr int kCopyRows = Sm90::kLoaderThreads / 8;
  static constexpr int kCopies = (Tile::kTokens + kCopyRows - 1) / kCopyRows;
  static constexpr int kCopiesTogether = Tile::kChunks == 1 ? 6 : 2;

  GS_DEVICE static bool gathers(const Args& args, const WorkItem& item) {
    return item.token_end - item.token <= args.gathered.most_rows;
  }

  // Opaque, or the compiler would keep every row's 64-bit offset from step to step.
  GS_DEVICE static const uint8_t* stepped(const uint8_t* from, int rows, int stride_bytes) {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(rows), "r"(stride_bytes));
    return from;
  }

  ContiguousTokens in_order_;
  int rows_[kCopies];
};

}  // namespace gs
