#include "cubin_gen/compiler/build_kernels.h"

#include <atomic>
#include <future>
#include <map>
#include <mutex>

#include "cubin_gen/compiler/compiler_log.h"
#include "cubin_gen/compiler/cubin_cache.h"
#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/registry/architecture.h"
#include "runtime/registry/knobs.h"

namespace gs {
namespace {

// A block's registers are allotted by the warp, eight a thread at a time.
std::optional<std::string> register_file_fault(int threads, int registers) {
  constexpr int64_t kRegistersPerBlock = 65536;
  const Size needed = round_up(threads, 32) * round_up(registers, 8);
  if (!(needed > kRegistersPerBlock)) return std::nullopt;
  return fmt::format("{} threads of {} registers need {} registers, but a block has {}", threads, registers,
                     needed.value(), kRegistersPerBlock);
}

std::string subject_of(const ConfigEntry& entry, const Fields& knobs) {
  return fmt::format("{}: kernel={} arch={} {}", entry.place, entry.family, entry.arch, knobs.describe());
}

void check_resources(const CubinOrder& order, KernelBuild& build) {
  const Kernel& kernel = build.compiled.kernel;
  for (const ConfigEntry& entry : order.entries) {
    if (auto fault = register_file_fault(entry.footprint.threads, kernel.registers))
      build.errors.push_back({subject_of(entry, entry.knobs), std::move(*fault)});
    if (auto fault = check_shared_memory(*find_family(kernel.family), *find_architecture(kernel.arch), entry.knobs,
                                         entry.footprint.shared_bytes + kernel.static_shared_bytes)) {
      build.errors.push_back({subject_of(entry, entry.knobs), describe_faults({*fault})});
    }
  }
}

KernelBuild build_kernel(const CubinOrder& order, const SourceSet& sources, const KernelBuildSettings& settings) {
  auto [output, was_compiled] = compile_through_cache(settings.cache_folder, sources, compiler_options(order.kernel),
                                                      keeps_ptx(*find_architecture(order.kernel.arch)));
  KernelBuild build{{order.kernel, std::move(output.cubin), std::move(output.ptx)}, was_compiled, {}, {}};
  const std::string subject = subject_of(order.entries.front(), order.kernel.knobs);
  if (build.compiled.cubin.empty()) {
    build.errors.push_back({subject, "it does not compile:\n" + output.log});
    return build;
  }

  Kernel& kernel = build.compiled.kernel;
  const CompilerReport report = read_compiler_log(output.log, kernel.name);
  if (report.registers == 0)
    build.errors.push_back({subject, "its source defines no extern \"C\" __global__ GS_ENTRY"});
  for (const std::string& fault : report.faults)
    (settings.allow_slow ? build.warnings : build.errors).push_back({subject, fault});
  if (was_compiled && !report.warnings.empty()) build.warnings.push_back({subject, report.warnings});
  kernel.hash = content_hash(build.compiled.cubin);
  if (!build.compiled.ptx.empty()) kernel.ptx_hash = content_hash(build.compiled.ptx);
  kernel.registers = report.registers;
  kernel.static_shared_bytes = report.static_shared_bytes;
  check_resources(order, build);

  if (find_family(kernel.family)->supports_pdl && find_architecture(kernel.arch)->compute_capability >= 90) {
    kernel.supports_pdl = output.has_dependency_wait;
    if (!output.has_dependency_wait)
      build.warnings.push_back(
          {subject, "it has no griddepcontrol.wait, so it will never overlap the kernel before it"});
  }
  return build;
}

}  // namespace

std::vector<KernelBuild> build_kernels(const std::vector<CubinOrder>& orders, const KernelBuildSettings& settings) {
  std::map<std::string, SourceSet> sources;
  for (const CubinOrder& order : orders) {
    const std::string& family = order.kernel.family;
    if (!sources.contains(family)) sources[family] = read_sources(find_family(family)->source, settings.source_folders);
  }

  std::vector<KernelBuild> builds(orders.size());
  std::atomic<size_t> next = 0;
  std::mutex progress_mutex;
  size_t done = 0;
  const auto work = [&] {
    for (size_t i = next++; i < orders.size(); i = next++) {
      builds[i] = build_kernel(orders[i], sources.at(orders[i].kernel.family), settings);
      const std::lock_guard lock(progress_mutex);
      settings.on_progress(++done);
    }
  };
  std::vector<std::future<void>> workers(std::min<size_t>(settings.jobs, orders.size()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  return builds;
}

}  // namespace gs
