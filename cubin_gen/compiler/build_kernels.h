#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cubin_gen/config/cubin_set.h"
#include "runtime/registry/registry.h"

namespace gs {

struct KernelBuildSettings {
  std::vector<std::filesystem::path> source_folders;
  std::filesystem::path cache_folder;
  int jobs = 1;
  bool allow_slow = false;                       // spills and the like are warnings
  std::function<void(size_t done)> on_progress;  // one call at a time
};

// About one cubin, which `subject` names with its config file, entry and knobs.
struct BuildMessage {
  std::string subject;
  std::string text;
};

struct KernelBuild {
  CompiledKernel compiled;  // the cubin is there whenever it compiled, even if it is refused
  bool was_compiled = false;
  std::vector<BuildMessage> errors;
  std::vector<BuildMessage> warnings;
};

// One result for each order. A failure does not stop the others.
std::vector<KernelBuild> build_kernels(const std::vector<CubinOrder>& orders, const KernelBuildSettings& settings);

}  // namespace gs
