#include "tests/support/rig.h"

#include <fmt/core.h>

#include "kernels/verify/numbers.h"
#include "runtime/api/boundary.h"
#include "runtime/ops/gemm/problem.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/gemm/spec/operands.h"

namespace gs::test {
namespace {

constexpr int64_t kScratchBytes = 64 << 20;

api::Runner runner_on(const std::string& device) {
  const size_t space = device.find(' ');
  if (space == std::string::npos) return api::Runner({.device = device});
  return api::Runner({.device = device.substr(0, space), .limits = device.substr(space + 1)});
}

// The vendor's library may be missing, or have no algorithm.
bool loads(Tactic& tactic, Device& device, int64_t m) {
  try {
    tactic.prepare(device, m, m);
    return true;
  } catch (const Error&) {
    if (tactic.tier() != Tier::kVendor) throw;
    return false;
  }
}

}  // namespace

std::vector<uint16_t> as_halves(api::Format format, const Floats& values) {
  std::vector<uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values) halves.push_back(encode(verify::number_of(static_cast<Format>(format)), value));
  return halves;
}

Floats from_halves(api::Format format, const std::vector<uint16_t>& halves) {
  const verify::Number number = verify::number_of(static_cast<Format>(format));
  Floats values;
  values.reserve(halves.size());
  for (const uint16_t half : halves) values.push_back(static_cast<float>(decode(number, half)));
  return values;
}

std::string difference(const Floats& got, const Floats& wanted) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (got.at(i) != wanted[i]) return fmt::format("element {} is {}, not {}", i, got[i], wanted[i]);
  }
  return "equal";
}

Rig::Rig(const std::string& device_name)
    : runner_(runner_on(device_name)), device_(device_of(runner_.get())), scratch_(device_.allocate(kScratchBytes)) {
  if (const CudaDevice* cuda = as_cuda(device_)) context_.emplace(cuda->api(), cuda->context());
}

std::byte* Rig::filled(size_t bytes, uint8_t byte) {
  std::byte* memory = memory_.emplace_back(device_.allocate(bytes + 1)).get();
  device_.fill(memory, byte, bytes + 1, nullptr);
  return memory;
}

std::byte* Rig::packed(api::Gemm problem, const api::PackArgs& source) {
  problem.max_m = 1;
  const api::GemmOp op = runner_.prepare(problem);
  std::byte* weights = filled(op.packed_bytes());
  op.pack(source, weights);
  return weights;
}

void Rig::for_each_tactic(const api::Gemm& problem, const api::GemmArgs& args,
                          const std::function<void(const Run&)>& trial) {
  const GemmProblem gemm(gemm_spec_of(fields_of(problem.to_c())));
  const GemmOperands operands = gemm_operands(gemm.spec(), args.to_c());
  for_each_tactic(gemm, args.m, &operands, trial);
}

void Rig::for_each_tactic(const Problem& problem, int64_t m, const void* operands,
                          const std::function<void(const Run&)>& trial) {
  const Call call = {m, operands, scratch_.get(), kScratchBytes};
  int tried = 0;
  for (const auto& tactic : problem.tactics({device_.description(), device_.catalog()})) {
    ApprovedPlan approved;
    if (!admit(*tactic, call, device_.description(), approved) || !loads(*tactic, device_, m)) continue;
    INFO(tactic->name() << " for " << problem.key().describe() << " at M=" << m);
    trial([&](uint8_t workspace_byte) {
      device_.fill(scratch_.get(), workspace_byte, approved.workspace_bytes() + 1, nullptr);
      tactic->execute(call, approved, device_);
    });
    ++tried;
  }
  CHECK(tried > 0);
}

void Rig::expect(api::Gemm problem, api::GemmArgs args, const Floats& wanted) {
  problem.output = api::Format::fp32;
  if (args.out == nullptr) args.out = filled(wanted.size() * sizeof(float));
  for_each_tactic(problem, args, [&](const Run& run) {
    device_.fill(args.out, 0xFF, wanted.size() * sizeof(float), nullptr);
    run(0xFF);
    CHECK(difference(get<float>(args.out, wanted.size()), wanted) == "equal");
  });
}

}  // namespace gs::test
