// For write.py: the samples that need the library. Run as PROGRAM FOLDER REGISTRY; it rewrites REGISTRY without cubins.
#include <fstream>
#include <set>

#include "packed_cases.h"
#include "runtime/registry/registry.h"

namespace {

void write_misses(const std::string& path) {
  const gemmsmith::Runner runner({.device = "host", .misses = path});
  const std::vector<uint16_t> inputs(1 << 16);
  std::vector<uint16_t> out(1 << 16);
  for (const auto bias : {gemmsmith::Bias::none, gemmsmith::Bias::channel}) {
    const auto op = runner.prepare(gemmsmith::Gemm{.n = 48, .k = 64, .bias = bias, .max_m = 128});
    const void* values = bias == gemmsmith::Bias::none ? nullptr : inputs.data();
    for (const int64_t m : {3, 100})
      op.run({.m = m, .x = inputs.data(), .weights = inputs.data(), .out = out.data(), .bias = values});
  }
}

void keep_one_kernel_of_each_family(const std::string& path) {
  const gs::Registry registry = gs::Registry::read(path);
  std::vector<gs::CompiledKernel> kept;
  std::set<std::string> families;
  for (const gs::Kernel& kernel : registry.kernels()) {
    if (kernel.arch.starts_with("sm_90") && families.insert(kernel.family).second) kept.push_back({kernel, "no cubin"});
  }
  std::ofstream(path, std::ios::binary) << gs::encode_registry(kept, "none");
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string folder = argv[1];
  for (const auto& one : gs::test::packed_cases())
    std::ofstream(folder + "/packed/" + one.name + ".bin", std::ios::binary) << one.pack();
  write_misses(folder + "/misses.json");
  keep_one_kernel_of_each_family(argv[2]);
}
