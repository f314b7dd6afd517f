// The consumers' side of the ring: waiting for a stage, describing it to wgmma, and releasing it.
#pragma once

#include "kernels/gemm/sm90/head_start.h"
#include "kernels/gemm/sm90/pipeline.h"
#include "kernels/primitives/sm90/cluster.h"
#include "kernels/primitives/sm90/wgmma.h"

namespace gs {

// The accumulators of the first columns of side B, which an instruction of that width takes.
template <int kColumns, class Sum, int kCount>
GS_DEVICE auto& leading(Sum (&acc)[kCount]) {
  return reinterpret_cast<Sum(&)[kColumns / 2]>(acc);
}

// This warpgroup's part of a stage.
class StageOperands {
 public:
  // Of slot 0. Side B has `columns` in each chunk.
  GS_DEVICE StageOperands(const Sm90Args& args, const Consumer& consumer, int columns) : columns_(columns) {
    const int on_a = Tile::kWeightsOnA ? args.shared.weights : args.shared.tokens;
    const int on_b = Tile::kWeightsOnA ? args.shared.tokens : args.shared.weights;
    const int chunk = consumer.slice * Tile::kSliceChunks;
    a_ = uniform(
        ptx::descriptor_start(shared_address(on_a + (chunk * Tile::kM + consumer.first_on_a(0)) * kChunkBytes)));
    b_ = uniform(ptx::descriptor_start(shared_address(on_b + chunk * columns * kChunkBytes)));
  }

  GS_DEVICE StageOperands of_slot(int slot) const {
    StageOperands moved = *this;
    moved.slot_ = slot;
    moved.a_ += slot * Tile::kChunks * Tile::kM * kRowUnits;
    moved.b_ += slot * Tile::kChunks * columns_ * kRowUnits;
    return moved;
  }

  GS_DEVICE int slot() const { return slot_; }
  GS_DEVICE uint64_t a(int chunk, int block, int step) const {
    return ptx::smem_descriptor(a_ + (chunk * Tile::kM + 64 * block) * kRowUnits + 2 * step);
  }
  GS_DEVICE uint64_t b(int chunk, int step, int column = 0) const {
    return ptx::smem_descriptor(b_ + (chunk * columns_ + column) * kRowUnits + 2 * step);
  }

 private:
  static constexpr int kRowUnits = kChunkBytes / 16;

  int columns_;
  int slot_ = 0;
  uint32_t a_;
  uint32_t b_;
};

// A warp's arrival once it has read a stage: in its own CTA, and with multicast in the other too.
class StageRelease {
 public:
  GS_DEVICE StageRelease(const Sm90Args& args, const Consumer& consumer)
      : first_(Barriers(args).empty(0)), arrives_(consumer.lane() == 0) {
    if constexpr (Tile::kThroughput) {
      const bool is_pair = args.multicast != Multicast::kNone;
      first_ = ptx::mapa(first_, is_pair ? consumer.lane() % 2 : ptx::rank_in_cluster());
      arrives_ = consumer.lane() < (is_pair ? 2 : 1);
    }
  }

  GS_DEVICE void operator()(int slot, bool condition) const {
    if constexpr (Tile::kHasBlockScales || Tile::kWeightsPassRegisters)
      __syncwarp();  // each lane read the stage itself
    const uint32_t barrier = first_ + slot * Barriers::kStageBytes;
    if constexpr (Tile::kThroughput) {
      ptx::mbarrier_arrive_cluster(barrier, arrives_ && condition);
    } else {
      ptx::mbarrier_arrive(barrier, arrives_ && condition);
    }
  }

 private:
  uint32_t first_;
  bool arrives_;
};

class StageReader {
 public:
  // `fences` says that threads wrote the tokens, which the tensor cores do not see of themselves.
  GS_DEVICE StageReader(const Sm90Args& args, const Consumer& consumer, PipelineState& ring, bool fences,
                        int columns = Tile::kN, const HeadStart& head_start = {})
      : args_(args),
        release_(args, consumer),
        first_(args, consumer, columns),
        head_start_(head_start),
        ring_(ring),
        fences_(fences) {
    ring_ = {uniform(ring_.slot), uniform(ring_.phase)};
  }

  GS_DEVICE const HeadStart& head_start() const { return head_start_; }
  GS_DEVICE bool is_full() const { return __all_sync(~0U, ptx::mbarrier_test(full(), ring_.phase)); }
  GS_DEVICE void wait() const { ptx::mbarrier_wait(full(), ring_.phase); }
  GS_DEVICE void fence() const {
    if (fences_) ptx::fence_proxy_async();
  }
  GS_DEVICE int slot() const { return ring_.slot; }
  GS_DEVICE StageOperands operands() const { return first_.of_slot(ring_.slot); }
  GS_DEVICE void advance() { ring_.advance(args_.stages); }
  GS_DEVICE void release(int slot, bool condition = true) const { release_(slot, condition); }

 private:
  GS_DEVICE uint32_t full() const { return Barriers(args_).full(ring_.slot); }

  const Sm90Args& args_;
  StageRelease release_;
  StageOperands first_;
  HeadStart head_start_;
  PipelineState& ring_;
  bool fences_;
};

// Calls `multiply(operands, overlap)` for each stage. That calls `overlap` once, while the tensor cores are busy
// and no wgmma reads the stage before this one. With kKeepsInFlight it may leave wgmmas in flight, and they stay
// so while stages arrive in time. Otherwise a stage is freed at once.
template <bool kKeepsInFlight, class Multiply>
GS_DEVICE void multiply_stages(StageReader& reader, int stages, const Multiply& multiply) {
  int in_use = -1;
  bool is_full = false;
#pragma unroll 1
  for (int left = stages; left > 0; --left) {
    reader.head_start().keep(left);
    if (!is_full) reader.wait();
    reader.fence();
    const int slot = reader.slot();
    multiply(reader.operands(), [&] {
      reader.advance();
      if constexpr (kKeepsInFlight) {
        reader.release(in_use, in_use >= 0);
      } else {
        is_full = reader.is_full();
      }
    });
    if constexpr (kKeepsInFlight) {
      is_full = reader.is_full();
      in_use = is_full ? slot : -1;
      if (is_full) continue;
      ptx::wgmma_wait<0>();
    }
    reader.release(slot);
  }
  if constexpr (kKeepsInFlight) {
    ptx::wgmma_wait<0>();
    reader.release(in_use, in_use >= 0);
  }
}

}  // namespace gs
