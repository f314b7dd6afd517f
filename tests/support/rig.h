// Runs products on hand-made operands, on the host and on a GPU alike.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gemmsmith/gemmsmith.hpp"
#include "runtime/device/cuda_device.h"
#include "runtime/tactic/problem.h"
#include "tests/support/devices.h"

// As GS_TEST_ON_BOTH_DEVICES, for a test that makes a Rig of `device`. On a GPU it also runs as sm_86 and as sm_89,
// which reaches the kernels that Ampere and Ada get.
#define GS_TEST_ON_EVERY_FAMILY(function, name, tags)                                   \
  static void function(const char* device);                                             \
  TEST_CASE(name ", on a GPU as an older one", tags "[gpu][older]") {                   \
    GS_REQUIRE_GPU();                                                                   \
    function(GENERATE("cuda:0 compute_capability=86", "cuda:0 compute_capability=89")); \
  }                                                                                     \
  GS_TEST_ON_BOTH_DEVICES(function, name, tags)

namespace gs::test {

namespace api = ::gemmsmith;

using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;

// Each value must be one that the format holds.
std::vector<uint16_t> as_halves(api::Format format, const Floats& values);
inline std::vector<uint16_t> as_bf16(const Floats& values) { return as_halves(api::Format::bf16, values); }

Floats from_halves(api::Format format, const std::vector<uint16_t>& halves);

// "equal", or the first difference. A NaN equals nothing.
std::string difference(const Floats& got, const Floats& wanted);

class Rig {
 public:
  // A limit may follow the name, after a space.
  explicit Rig(const std::string& device_name);

  const api::Runner& runner() const { return runner_; }
  Device& device() const { return device_; }

  // Memory on the device, alive as long as this is.
  std::byte* filled(size_t bytes, uint8_t byte = 0xFF);
  template <class Element>
  Element* put(const std::vector<Element>& values) {
    std::byte* memory = filled(values.size() * sizeof(Element));
    device_.upload(memory, values.data(), values.size() * sizeof(Element), nullptr);
    return reinterpret_cast<Element*>(memory);
  }
  template <class Element>
  std::vector<Element> get(const void* from, size_t count) const {
    std::vector<Element> values(count);
    device_.download(values.data(), from, count * sizeof(Element), nullptr);
    return values;
  }
  api::Workspace workspace(const api::Op& op) { return {filled(op.workspace_bytes()), op.workspace_bytes()}; }

  std::byte* packed(api::Gemm problem, const api::PackArgs& source);

  // Calls `trial` for each tactic that takes this call, with a function that runs it on a workspace of the given byte.
  using Run = std::function<void(uint8_t workspace_byte)>;
  void for_each_tactic(const api::Gemm& problem, const api::GemmArgs& args,
                       const std::function<void(const Run&)>& trial);
  // For any operation. `operands` is its Call::operands.
  void for_each_tactic(const Problem& problem, int64_t m, const void* operands,
                       const std::function<void(const Run&)>& trial);

  // Checks that each such tactic gives exactly `wanted`, as dense FP32. Without an output in `args` it makes one.
  void expect(api::Gemm problem, api::GemmArgs args, const Floats& wanted);

 private:
  api::Runner runner_;
  Device& device_;
  std::vector<Memory> memory_;
  Memory scratch_;
  std::optional<ContextScope> context_;  // a tactic expects its caller to have bound it
};

}  // namespace gs::test
