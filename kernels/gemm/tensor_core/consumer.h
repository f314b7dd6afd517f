// The consumer warpgroups: the main loop, then the epilogue, for each item.
#pragma once

#include "gemm/tensor_core/finisher.h"
#include "gemm/tensor_core/multiply.h"
#include "gemm/tensor_core/split_k.h"
#include "primitives/dependent_launch.h"

namespace gs {

template <class Scheduler, class Tokens, class Args>
class ConsumerLoop {
 public:
  GS_DEVICE ConsumerLoop(const Args& args, const Consumer& consumer)
      : args_(args), core_(args.core), barriers_(args.core), consumer_(consumer), scheduler_(args) {}

  GS_DEVICE void run() {
    WorkItem item;
    bool has_item = scheduler_.next(args_, item);
    Turns(consumer_).open();
    ptx::wait_for_predecessor();
    if (core_.release_after_wait != 0) ptx::release_successor();
    for (int terms_parity = 0; has_item; terms_parity ^= 1) {
      Sums sums = {};
      accumulate(item, sums);
      if (has_terms(core_)) ptx::barrier_wait(barriers_.terms_full(), terms_parity);
      finish(item, sums);
      __syncwarp();  // without it the compiler takes the next main loop to be divergent
      if constexpr (Tile::kSlices > 1) break;
      if (has_terms(core_)) ptx::barrier_arrive(barriers_.terms_empty());
      has_item = scheduler_.next(args_, item);
    }
    if constexpr (Tile::kThroughput) BoxStore(core_, consumer_).drain();
    Turns(consumer_).close();
  }

 private:
  // Where many tiles end early, as an expert's last does, the tensor cores leave out most of the missing tokens.
  template <int kColumns = Tile::kN>
  GS_DEVICE void accumulate(const WorkItem& item, Sums& sums) {
    constexpr bool kIsRagged = Tile::kThroughput && !Scheduler::kMapEndsWithTokens;
    constexpr int kNarrower =
        kColumns > 192 ? 192 : (kColumns == 128 && Tile::kN > 160 ? 64 : (kColumns - 1) / 32 * 32);
    const int tokens = item.token_end - item.token;
    if constexpr (kIsRagged && Tile::kWeightsOnA && kNarrower > 0) {
      if (tokens <= kNarrower) return accumulate<kNarrower>(item, sums);
    } else if constexpr (kIsRagged && !Tile::kWeightsOnA) {
      if (tokens <= uniform(consumer_.first_on_a(0))) return pass_stages(item.stages());
    }
    StageReader reader(core_, consumer_, ring_, Tokens::kUsesCpAsync && Tokens::expected_bytes(args_, item) == 0);
    add_products<kColumns>(core_, consumer_, item, reader, sums);
  }

  GS_DEVICE void pass_stages(int stages) {
    StageReader reader(core_, consumer_, ring_, false);
#pragma unroll 1
    for (int left = stages; left > 0; --left, reader.advance()) {
      reader.wait();
      reader.release(reader.slot());
      Turns(consumer_).sit_out_stage();
    }
  }

  GS_DEVICE void finish(const WorkItem& item, Sums& sums) {
    if (!scheduler_.join(args_, consumer_, item, sums)) return;
    if (Scheduler::weighs_parts(args_)) {
      update_pieces(consumer_, sums, [&](const PiecePlace& place, Piece& piece) {
        scheduler_.weigh_part(args_, consumer_, place, piece);
      });
    }
    const uint32_t owned = splits_k(core_) ? join_split(core_, consumer_, sums) : kAllPieces;
    if (owned == 0) return;
    Finisher<Scheduler, Tokens, Args>(args_, consumer_, item, owned).run(sums);
  }

  const Args& args_;
  const TensorCoreArgs& core_;
  Barriers barriers_;
  Consumer consumer_;
  Scheduler scheduler_;
  RingPosition ring_;
};

}  // namespace gs
