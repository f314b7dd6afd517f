#pragma once

#include <string>
#include <vector>

#include "cubin_gen/compiler/sources.h"
#include "runtime/registry/kernel.h"

namespace gs {

struct CompilerOutput {
  std::string cubin;  // empty if it failed
  std::string log;
  std::string ptx = {};
  bool has_dependency_wait = false;
};

// "NVRTC 13.0.88".
const std::string& compiler_version();

std::vector<std::string> compiler_options(const Kernel& kernel);

// Safe from many threads.
CompilerOutput run_compiler(const SourceSet& sources, const std::vector<std::string>& options);

}  // namespace gs
