// Weights that become 16-bit numbers in registers, and are multiplied from there: packed ones, and plain bytes.
#pragma once

#include "kernels/gemm/sm90/stage_reader.h"
#include "kernels/gemm/tile/byte_words.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

template <Format kWeights, int kColumns>
class MainloopPacked {
 public:
  GS_DEVICE MainloopPacked(const Sm90Args& args, const Consumer& consumer, const PackedFormat& format,
                           const Spills& spills)
      : args_(args), consumer_(consumer), format_(format), spills_(spills) {}

  GS_DEVICE void run(StageReader& reader, int stages, Accumulators& acc) {
    if constexpr (!Tile::kThroughput && Tile::kN <= 16) {
      if (Tile::kSlices > 1 || args_.sums_in_order == 0) return run_mma_sync<true>(reader, stages, acc);
      run_mma_sync<false>(reader, stages, acc);
    } else {
      multiply_stages<kKeepsInFlight>(reader, stages, [&](const StageOperands& operands, const auto& overlap) {
        multiply_wgmma(operands, acc, overlap);
      });
    }
  }

 private:
  using Words = WeightWords<kWeights>;

  GS_DEVICE Words fetch(int slot, int at) const {
    if constexpr (Tile::kWidens) {
      return Words(args_, consumer_, slot, at / Tile::kMBlocks, at % Tile::kMBlocks);
    } else {
      const int first = consumer_.row_group * Tile::kMBlocks * Tile::kChunks + consumer_.slice * Tile::kSliceChunks;
      const int index = (slot * Tile::kRows / kPackedRows + at % Tile::kMBlocks) * Tile::kChunks + at / Tile::kMBlocks;
      const uint8_t* block = shared_at<uint8_t>(args_.shared.weights + (first + index) * format_.block_bytes());
      return Words::load(format_, block, consumer_.thread);
    }
  }

  // Decodes one set of fragments while the tensor cores read the other.
  template <class Callback>
  GS_DEVICE void multiply_wgmma(const StageOperands& operands, Accumulators& acc, const Callback& overlap) {
    Words next = fetch(operands.slot(), 0);
#pragma unroll
    for (int at = 0; at < kPackedBlocks; ++at) {
      if (!kFetchesAhead && at > 0) next = fetch(operands.slot(), at);
      const Words words = next;
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += kSetSteps) {
        auto& set = sets_[(at * kChunkSteps + step) / kSetSteps % 2];
        words.decode(step, spills_, set);
        if (kFetchesAhead && step + kSetSteps == kChunkSteps && at + 1 < kPackedBlocks) {
          next = fetch(operands.slot(), at + 1);
        }
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < kSetSteps; ++i) {
          ptx::wgmma<Tile::kType>(leading<kColumns>(acc[at % Tile::kMBlocks]), set[i],
                                  operands.b(at / Tile::kMBlocks, step + i));
        }
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
        if (at == 0 && step == 0) overlap();
      }
    }
    if constexpr (!kKeepsInFlight) ptx::wgmma_wait<0>();
  }

  // With few tokens wgmma costs more to start than to run, so each warp uses mma.sync. A second chain of
  // accumulators hides that instruction's latency, but changes the bits, as slices of K already do.
  template <bool kHasTwoChains>
  GS_DEVICE void run_mma_sync(StageReader& reader, int stages, Accumulators& acc) const {
    const int row = consumer_.lane() % 8;
    const int in_chunk = row * kChunkBytes + (consumer_.lane() / 8 ^ row) * 16;
    const int first = consumer_.slice * Tile::kSliceChunks * Tile::kN * kChunkBytes;
    // The compiler moves loads ahead of the block before by itself, but not across a branch.
    constexpr bool kBranches = Words::kStepsTogether > 1;
    Accumulators odd = {};
#pragma unroll 1
    for (int left = stages; left > 0; --left, reader.advance()) {
      reader.wait();
      const int slot = reader.slot();
      Words next = kBranches ? fetch(slot, 0) : Words{};
#pragma unroll
      for (int chunk = 0; chunk < Tile::kSliceChunks; ++chunk) {
        uint32_t tokens[2][kColumns / 8][4];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (int group = 0; group < kColumns / 8; ++group) {
            const int rows = chunk * Tile::kN + 8 * group;
            ptx::ldmatrix(
                shared_address(token_stage(args_, slot) + first + (in_chunk ^ 64 * half) + rows * kChunkBytes),
                tokens[half][group]);
          }
        }
#pragma unroll
        for (int block = 0; block < Tile::kMBlocks; ++block) {
          const int at = chunk * Tile::kMBlocks + block;
          const Words words = kBranches ? next : fetch(slot, at);
          if (kBranches && at + 1 < kPackedBlocks) next = fetch(slot, at + 1);
          uint32_t weights[Words::kStepsTogether][4];
#pragma unroll
          for (int step = 0; step < kChunkSteps; ++step) {
            if (step % Words::kStepsTogether == 0) words.decode(step, spills_, weights);
#pragma unroll
            for (int group = 0; group < kColumns / 8; ++group) {
              float* to = kHasTwoChains && step % 2 == 1 ? odd[block] : acc[block];
              ptx::mma_sync<Tile::kType>(to + 4 * group, weights[step % Words::kStepsTogether],
                                         tokens[step / 2][group] + step % 2 * 2);
            }
          }
        }
      }
      reader.release(slot);
    }
    if constexpr (kHasTwoChains) {
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) {
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i) acc[block][i] += odd[block][i];
      }
    }
  }

  static constexpr int kPackedBlocks = Tile::kSliceChunks * Tile::kMBlocks;
  static constexpr int kSpareRegisters = Sm90::kConsumerRegisters - Sm90::kAccumulatorRegisters;
  // Instructions in flight from stage to stage take registers, which a CTA of few warps has to spare.
  static constexpr bool kKeepsInFlight = Tile::kThroughput || kSpareRegisters >= 96;
  static constexpr bool kFetchesAhead = kSpareRegisters >= 56;
  // A stage must use an even number of sets.
  static constexpr int kSetSteps =
      kPackedBlocks % 2 == 0 && kSpareRegisters >= 72 ? 4 : (kSpareRegisters >= 52 ? 2 : 1);

  const Sm90Args& args_;
  const Consumer& consumer_;
  PackedFormat format_;
  Spills spills_;
  uint32_t sets_[2][kSetSteps][4];
};

template <Format kWeights, int kColumns>
GS_DEVICE void mainloop_packed(const Sm90Args& args, const Consumer& consumer, const WorkItem& item,
                               StageReader& reader, int stages, Accumulators& acc) {
  const auto add = [&](int groups, int has_zero_points) {
    const PackedFormat format = {kWeights, Tile::kType, groups, has_zero_points, Tile::kHasFp16Scales};
    MainloopPacked<kWeights, kColumns>(args, consumer, format, spills_of(args, item)).run(reader, stages, acc);
  };
  // Only INT4's blocks vary. A loop that knows the usual ones, of one group, is 5% faster. Wide tiles lack the
  // registers for a second loop, the sooner where three warps load.
  const PackedFormat& format = args.packed.format;
  constexpr bool kHasOwnLoops = Tile::kN <= (Sm90::kLoaderThreads == 32 ? 160 : 128);
  if (kWeights != Format::kInt4 || (kHasOwnLoops && format.int4_groups == 1 && format.has_zero_points == 0)) {
    add(1, 0);
  } else if (kHasOwnLoops && !Tile::kThroughput && format.int4_groups == 1) {
    add(1, 1);
  } else {
    add(format.int4_groups, format.has_zero_points);
  }
}

}  // namespace gs
