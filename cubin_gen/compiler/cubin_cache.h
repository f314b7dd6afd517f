#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cubin_gen/compiler/compiler.h"

namespace gs {

struct CachedOutput {
  CompilerOutput output;
  bool was_compiled = false;
};

// Compiles unless `folder` holds the result for these sources, options and compiler. Any number of threads and
// processes may share the folder, and only one of them compiles each cubin. A damaged file is replaced.
CachedOutput compile_through_cache(const std::filesystem::path& folder, const SourceSet& sources,
                                   const std::vector<std::string>& options, bool with_ptx);

}  // namespace gs
