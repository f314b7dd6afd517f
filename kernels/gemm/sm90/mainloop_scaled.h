// Weights whose scales are applied to their sums, as tile/scaled_part.h describes. A warpgroup reads the next part
// while the tensor cores multiply this one, and another warpgroup multiplies while it adds.
#pragma once

#include "kernels/gemm/sm90/stage_reader.h"
#include "kernels/gemm/tile/part_sources.h"

namespace gs {

template <Format kWeights, int kColumns>
class MainloopScaled {
 public:
  GS_DEVICE MainloopScaled(const Sm90Args& args, const Consumer& consumer, const WorkItem& item)
      : args_(args), consumer_(consumer), source_(args, consumer, item) {}

  GS_DEVICE void run(StageReader& reader, int first_step, int stages, Accumulators& acc) {
    // Hopper only emulates mma.sync on FP8, with other roundings than wgmma has.
    if constexpr (Tile::kWidens && !Tile::kThroughput && Tile::kN <= 16) {
#pragma unroll 1
      for (int step = first_step; step < first_step + stages; ++step, reader.advance()) {
        source_.enter(step);
        reader.wait();
        add_scaled_stage<kColumns>(args_, consumer_, source_, reader.slot(), acc);
        reader.release(reader.slot());
      }
    } else if (stages > 0) {
      run_wgmma(reader, first_step, first_step + stages, acc);
    }
  }

 private:
  static constexpr int kParts = ScaledPart::kInSlice * Tile::kMBlocks;
  static constexpr int kPartColumns = kColumns / Sm90::kPartsOfN;

  GS_DEVICE static void fence_fragments(ScaledPart& scaled) {
#pragma unroll
    for (auto& fragment : scaled.fragments) ptx::fence_operands(fragment);
  }

  // Two sets of fragments take turns, by name. If the one being read could share registers with the one in flight, the
  // assembler would serialise the wgmmas. That is also why the last stage is read again, in place of the next.
  GS_DEVICE void run_wgmma(StageReader& reader, int step, int end_step, Accumulators& acc) {
    source_.enter(step);
    reader.wait();
    sets_[0] = source_.read(reader.slot(), 0, 0);
#pragma unroll 1
    while (true) {
      multiply_stage<0>(reader, ++step, end_step, acc);
      if (step == end_step) break;
      if constexpr (kParts % 2 == 1) {
        multiply_stage<1>(reader, ++step, end_step, acc);
        if (step == end_step) break;
      }
    }
  }

  template <int kFirstSet>
  GS_DEVICE void multiply_stage(StageReader& reader, int next_step, int end_step, Accumulators& acc) {
    reader.fence();
    const StageOperands operands = reader.operands();
#pragma unroll
    for (int at = 0; at < kParts; ++at) {
      const int part = at / Tile::kMBlocks;
      auto& sums = acc[at % Tile::kMBlocks];
      ScaledPart& scaled = sets_[(kFirstSet + at) % 2];
      ScaledPart& next = sets_[(kFirstSet + at + 1) % 2];
      source_.template settle<kColumns>(scaled, operands.slot(), part, at % Tile::kMBlocks, sums);
      fence_fragments(scaled);
#pragma unroll
      for (int column = 0; column < kColumns; column += kPartColumns) {
        const bool is_last = column + kPartColumns == kColumns;
        start(operands, scaled, part, column);
        if (is_last && at + 1 < kParts) {
          next = source_.read(operands.slot(), (at + 1) / Tile::kMBlocks, (at + 1) % Tile::kMBlocks);
        } else if (is_last) {
          reader.advance();
          source_.enter(next_step);
          if (next_step < end_step) reader.wait();
          next = source_.read(next_step < end_step ? reader.slot() : operands.slot(), 0, 0);
        }
        if (is_last) fence_fragments(next);
        ptx::wgmma_wait<0>();
        ptx::fence_operands(part_);
        if (is_last && at + 1 == kParts) reader.release(operands.slot());
#pragma unroll
        for (int i = 0; i < kPartColumns / 2; ++i) {
          sums[column / 2 + i] = fmaf(part_[i], scaled.scales[i / 2 % 2], sums[column / 2 + i]);
        }
      }
    }
  }

  GS_DEVICE void start(const StageOperands& operands, const ScaledPart& scaled, int part, int column) {
    const auto tokens = [&](int step) {
      return operands.b(ScaledPart::chunk_of(part), ScaledPart::step_of(part) + step, column);
    };
    ptx::fence_operands(part_);
    ptx::wgmma_fence();
    ptx::wgmma<Tile::kType, 0>(part_, scaled.fragments[0], tokens(0));
#pragma unroll
    for (int step = 1; step < ScaledPart::kSteps; ++step)
      ptx::wgmma<Tile::kType>(part_, scaled.fragments[step], tokens(step));
    ptx::wgmma_commit();
  }

  const Sm90Args& args_;
  const Consumer& consumer_;
  PartSource<kWeights> source_;
  ScaledPart sets_[2];
  float part_[kPartColumns / 2] = {};
};

}  // namespace gs
