#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/verify/compare.h"
#include "kernels/verify/fill.h"
#include "kernels/verify/product.h"
#include "runtime/device/device.h"
#include "runtime/tactic/fixture.h"

namespace gs::verify {

struct ArrayShape {
  Number number = Number::kFp32;
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  ScaleLayout layout = ScaleLayout::kLinear;
  // Poison between the rows and between the parts of a batch, in multiples of 16 bytes so that alignment is kept.
  bool pad_rows = false;
  bool pad_parts = false;
};

// Even chances for each of up to 16 values. In one row of eight they are multiplied by `rare_factor`.
Distribution choice_of(Number number, const std::vector<double>& values, double rare_factor = 1);
Distribution uniform(double low, double high);
Distribution bell(double deviation);

// One fixture's memory, and the jobs that fill and judge it. All of it is on the device under test and ordered by the
// fixture's stream. Launches pass the gate, but are not held to limits that a user lowered.
class Verifier {
 public:
  Verifier(Device& device, const FixtureRequest& request);

  Device& device() const { return device_; }
  Stream stream() const { return stream_; }
  const DeviceDescription& unlimited() const { return unlimited_; }

  // Poisoned, between poisoned guard bands, aligned to 256 bytes, and alive as long as this is.
  // With GEMMSMITH_BARE_INPUTS set, an input is instead an allocation of its own, of just its size: a memory checker
  // then sees every read past its end, even one whose value is dropped.
  enum class Use { kInput, kOutput };
  std::byte* take(Size bytes, Use use = Use::kInput);
  Array array(const ArrayShape& shape, Use use = Use::kInput);

  // Each call draws from a new seed.
  void fill(const Array& array, const Distribution& distribution);
  Array filled(const ArrayShape& shape, const Distribution& distribution);

  // `count` copies in one allocation. The first is the original itself.
  std::vector<const std::byte*> copies(const void* original, int64_t bytes, int count);

  void compute(const Product& product);

  // Waits. Job::report must be memory from `take`.
  Report compare(const Compare& job, Stream stream);

  // An operation's own job, as primitives/grid_stride.h describes, with its kernel's family and knobs.
  template <class Job>
  void run(const Job& job, std::string_view family, const Fields& knobs = {}) {
    if (!device_.description().is_host()) return launch(job, family, knobs, blocks_for(job.count()), stream_);
    const int64_t count = job.count();
    device_.parallel_for(ceil_div(count, kHostChunk), [&](int64_t chunk) {
      const int64_t end = std::min(count, (chunk + 1) * kHostChunk);
      for (int64_t index = chunk * kHostChunk; index < end; ++index) job(index);
    });
  }

 private:
  static constexpr int64_t kHostChunk = 4096;

  static int64_t blocks_for(int64_t threads);
  ApprovedPlan approve(std::string_view family, const Fields& knobs, int64_t blocks);

  template <class Job>
  void launch(const Job& job, std::string_view family, const Fields& knobs, int64_t blocks, Stream stream) {
    device_.launch(approve(family, knobs, blocks).launches()[0], job, {.stream = stream, .overlap = false});
  }

  Device& device_;
  DeviceDescription unlimited_;
  Stream stream_;
  uint64_t seed_;
  uint64_t draws_ = 0;
  std::vector<Memory> allocations_;
  std::span<std::byte> spare_;
};

template <class Value>
Value* uploaded(Verifier& verifier, const std::vector<Value>& values) {
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(Value));
  std::byte* to = verifier.take(bytes);
  if (bytes > 0) verifier.device().upload(to, values.data(), bytes, verifier.stream());
  return reinterpret_cast<Value*>(to);
}

// Of all its parts, padding included.
int64_t bytes_of(const Array& array);

}  // namespace gs::verify
