#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/device/device.h"

namespace gs {

enum class FixtureKind {
  kExact,   // small integers and power-of-two scales, rows padded with poison: every bit must match
  kRandom,  // random data: each element within a bound from the formats and the sum of |x||w|
  kTiming,  // random data in several copies of what should be cold; no reference
};

struct FixtureRequest {
  FixtureKind kind = FixtureKind::kRandom;
  int64_t m = 0;
  int copies = 1;
  uint64_t seed = 1;
  Stream stream = nullptr;
  // An exact fixture passes every optional operand that a call may have. With this it passes only what the formats
  // need, as the other kinds do: for a tactic that refuses the full call.
  bool plain_call = false;
};

// Private operands for one problem at one M, and what they should give. It is ready and synchronised when made.
class Fixture {
 public:
  virtual ~Fixture() = default;

  // For Call::operands.
  virtual const void* operands(int copy) const = 0;

  // Poisons the outputs and the guard bands around them.
  virtual void poison(Stream stream) = 0;

  // Waits, then compares every element and the guard bands. Says what is wrong and where, or nothing.
  virtual std::optional<std::string> find_mismatch(Stream stream) = 0;

  // A hash of the outputs' bits as the last find_mismatch saw them, to tell whether two runs gave the same.
  virtual uint64_t output_digest() const = 0;
};

}  // namespace gs
