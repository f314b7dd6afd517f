// Keys order a router's scores as unsigned numbers. NaN loses to every score, but can still be chosen, so a token's ids
// are distinct and in range whatever its logits.
#pragma once

#include "kernels/formats/scalar.h"

namespace gs {

constexpr uint32_t kExcludedKey = 0;
constexpr uint32_t kNanKey = 1;
constexpr uint32_t kKeySignBit = 0x80000000;

GS_PORTABLE uint32_t key_of_score(float score) {
  if (!(fabsf(score) >= 0)) return kNanKey;
  const uint32_t bits = score == 0 ? 0 : bits_from_float(score);
  return (bits & kKeySignBit) != 0 ? ~bits : bits | kKeySignBit;
}

GS_PORTABLE float score_of_key(uint32_t key) {
  return float_from_bits((key & kKeySignBit) != 0 ? key ^ kKeySignBit : ~key);
}

GS_PORTABLE float exact_sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

}  // namespace gs
