// A thread's loads in the FP4 GEMV: one stream of steps through all its items, so that none starts with a wait.
#pragma once

#include "kernels/gemv/fp4/dot.h"
#include "kernels/gemv/fp4/thread_map.h"

namespace gs {

class Fp4Loader {
 public:
  GS_DEVICE explicit Fp4Loader(const Fp4GemvArgs& args) : args_(args), map_{args}, item_(map_.first_item()) {
    start_item();
  }

  // Starts the next step's loads. Past K, N or the last item there are none, and it returns false.
  GS_DEVICE bool next(Fp4Step& step) {
    const bool exists = steps_left_ > 0;
    if (exists) load(step);
    const int team = map_.team_threads();
    steps_left_ -= team;
    weights_.advance(team, args_.weights);
    x_.advance(team, args_.x);
    if (--rounds_left_ == 0) {
      item_ += map_.between_items();
      start_item();
    }
    return exists;
  }

 private:
  struct Cursor {
    const uint8_t* codes;
    const uint8_t* scales;

    GS_DEVICE void advance(uint32_t steps, const Fp4Matrix& matrix) {
      codes += steps * 8 * kFp4Blocks;
      scales += steps * kFp4Blocks / 4 * matrix.scale_quad;
    }
  };

  GS_DEVICE Cursor cursor_at(const Fp4Matrix& matrix, int batch, int row) const {
    const int block = map_.place_in_team() * kFp4Blocks;
    return {matrix.codes_at(batch, row, block), matrix.scales_at(batch, row, block)};
  }

  GS_DEVICE void start_item() {
    const Fp4Place place = map_.place_of(item_);
    weights_ = cursor_at(args_.weights, place.batch, place.first_row);
    x_ = cursor_at(args_.x, place.batch, place.token);
    last_slot_ = (static_cast<int>(args_.units.order.channels) - 1 - place.first_row) >> args_.units.spread_log2;
    steps_left_ = item_ < args_.items && last_slot_ >= 0 ? args_.steps - map_.place_in_team() : 0;
    rounds_left_ = args_.rounds;
  }

  GS_DEVICE void load(Fp4Step& step) const {
#pragma unroll
    for (int slot = 0; slot < kFp4Rows; ++slot) {
      const uint64_t row = slot == 0 ? 0 : static_cast<uint32_t>(min(slot, last_slot_));  // past N, the last again
      step.weights[slot] = {load_codes(weights_.codes + row * args_.between_codes),
                            load_scales(weights_.scales + row * args_.between_scales)};
    }
    step.x = {*reinterpret_cast<const Words<2 * kFp4Blocks>*>(x_.codes), load_scales(x_.scales)};
  }

  // Rows that need the narrow loads start anywhere in a sector, so a step leaves part of one for the next.
  GS_DEVICE static Words<2 * kFp4Blocks> load_codes(const uint8_t* codes) {
    if constexpr (kFp4Blocks == 1) return *reinterpret_cast<const Words<2 * kFp4Blocks>*>(codes);
    return ptx::load_streaming<2 * kFp4Blocks>(codes);
  }

  GS_DEVICE static uint32_t load_scales(const uint8_t* scales) {
    return kFp4Blocks == 1 ? *scales : *reinterpret_cast<const uint16_t*>(scales);
  }

  const Fp4GemvArgs& args_;
  Fp4ThreadMap map_;
  int item_;
  int rounds_left_;
  int steps_left_;  // from this thread's next one to the end of K
  int last_slot_;
  Cursor weights_;
  Cursor x_;
};

}  // namespace gs
