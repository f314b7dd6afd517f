// Dense and batched products. The launch decides among the three schedules: with a cluster per tile this is the static
// one, with fewer the persistent one, and with Stream-K tiles those are dealt out by the step before the rest.
#pragma once

#include "kernels/gemm/tile/scheduler.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/named_barrier.h"

namespace gs {

template <class Args>
class DenseScheduler : public WholeTiles {
 public:
  static constexpr bool kMapEndsWithTokens = true;

  GS_DEVICE explicit DenseScheduler(const Args& args) : next_tile_(ptx::cluster_index()) {
    if constexpr (Tile::kThroughput) {
      next_tile_ += args.schedule.stream_k.tiles;
      stream_step_ = ptx::cluster_index() * args.schedule.stream_k.steps_per_cluster.value;
    }
  }

  GS_DEVICE bool next(const Args& args, WorkItem& item) {
    const DenseSchedule& schedule = args.schedule;
    const int steps = schedule.k_steps.value * schedule.has_k;
    if (Tile::kThroughput && stream_step_ < stream_end(schedule)) {
      tile_ = schedule.k_steps.quotient(stream_step_);
      item.step_begin = stream_step_ - tile_ * steps;
      item.step_end = min(steps, stream_end(schedule) - tile_ * steps);
      stream_step_ += item.stages();
    } else {
      if (next_tile_ >= schedule.tiles) return false;
      tile_ = next_tile_;
      next_tile_ += ptx::cluster_count();
      take_share_of_k(args.core, steps, item);
    }
    locate(args, item);
    return true;
  }

  // Nobody waits, so it cannot hang when only part of the grid is resident: whoever arrives last stores the tile, and
  // adds the parts in the order of K. The first two commute, so their owners need not read their own back.
  GS_DEVICE bool fixup(const Args& args, const Consumer& consumer, const WorkItem& item, Accumulators& acc) const {
    const DenseSchedule& schedule = args.schedule;
    if (!Tile::kThroughput || tile_ >= schedule.stream_k.tiles || item.stages() == schedule.k_steps.value) return true;
    // The first part is the last that its cluster computes, so the others are usually there already.
    if (item.step_begin > 0 || !arrives_last(args, consumer, 0)) {
      float4* to = partial(args, consumer, ptx::cluster_index());
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) {
        write_values(to + block * kBlockFours, kWarpgroupThreads, acc[block]);
      }
      ptx::named_barrier_sync(consumer.barrier_id(), kWarpgroupThreads);
      if (!arrives_last(args, consumer, 1)) return false;
    }
    const bool keeps_own = ptx::cluster_index() - first_contributor(schedule) < 2;
    if (!keeps_own) {
#pragma unroll
      for (auto& block : acc) {
#pragma unroll
        for (float& sum : block) sum = -0.0F;  // adds to anything without a trace, even to -0
      }
    }
#pragma unroll 1
    for (int cluster = first_contributor(schedule); cluster <= last_contributor(schedule); ++cluster) {
      if (keeps_own && cluster == ptx::cluster_index()) continue;
      const float4* from = partial(args, consumer, cluster);
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) {
        add_values(acc[block], from + block * kBlockFours, kWarpgroupThreads);
      }
    }
    return true;
  }

 private:
  static constexpr int kBlockFours = Tile::kN / 8 * kWarpgroupThreads;

  // Adds `count` to the tile's arrivals, and says whether all the other parts had arrived.
  GS_DEVICE bool arrives_last(const Args& args, const Consumer& consumer, uint32_t count) const {
    bool is_last = false;
    if (consumer.thread == 0) {
      const int index =
          (tile_ * args.core.cluster_size + ptx::rank_in_cluster()) * Tile::kRowGroups + consumer.row_group;
      const int earlier = static_cast<int>(ptx::atomic_add_acq_rel(args.schedule.stream_k.arrivals + index, count));
      is_last = earlier == last_contributor(args.schedule) - first_contributor(args.schedule);
    }
    return uniform(ptx::named_barrier_any(consumer.barrier_id(), kWarpgroupThreads, is_last));
  }

  GS_DEVICE static int stream_end(const DenseSchedule& schedule) {
    return min((ptx::cluster_index() + 1) * schedule.stream_k.steps_per_cluster.value,
               schedule.stream_k.tiles * schedule.k_steps.value);
  }
  GS_DEVICE int first_contributor(const DenseSchedule& schedule) const {
    return schedule.stream_k.steps_per_cluster.quotient(tile_ * schedule.k_steps.value);
  }
  GS_DEVICE int last_contributor(const DenseSchedule& schedule) const {
    return schedule.stream_k.steps_per_cluster.quotient((tile_ + 1) * schedule.k_steps.value - 1);
  }

  // A cluster shares at most two tiles: the one that its steps start in, and the one that they end in.
  GS_DEVICE float4* partial(const Args& args, const Consumer& consumer, int cluster) const {
    const StreamKArgs& stream_k = args.schedule.stream_k;
    const bool starts_here = cluster * stream_k.steps_per_cluster.value >= tile_ * args.schedule.k_steps.value;
    const int slot = 2 * (cluster * args.core.cluster_size + ptx::rank_in_cluster()) + (starts_here ? 0 : 1);
    constexpr int kGroupFours = Tile::kMBlocks * kBlockFours;
    return reinterpret_cast<float4*>(stream_k.partials) + (slot * Tile::kRowGroups + consumer.row_group) * kGroupFours +
           consumer.thread;
  }

  GS_DEVICE void locate(const Args& args, WorkItem& item) const {
    const DenseSchedule& schedule = args.schedule;
    const int in_batch = schedule.tiles_per_batch.remainder(tile_);
    const int band = schedule.tiles_per_band.quotient(in_batch);
    const int in_band = schedule.tiles_per_band.remainder(in_batch);
    const Divisor& width = band == schedule.last_band ? schedule.last_band_width : schedule.band_width;
    int row_tile = width.quotient(in_band);
    int token_tile = band * schedule.band_width.value + width.remainder(in_band);
    if constexpr (Tile::kThroughput) {
      if (args.core.multicast == Multicast::kTokens) row_tile = 2 * row_tile + ptx::rank_in_cluster();
      if (args.core.multicast == Multicast::kWeights) token_tile = 2 * token_tile + ptx::rank_in_cluster();
    }
    item.weight_batch = item.token_batch = schedule.tiles_per_batch.quotient(tile_);
    item.row = row_tile * Tile::kRows;
    item.token = token_tile * Tile::kTokens;
    item.token_end = schedule.m;
  }

  int next_tile_;
  int tile_ = 0;
  int stream_step_ = 0;
};

}  // namespace gs
