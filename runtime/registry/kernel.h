#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/fields.h"

namespace gs {

// One way to launch a cubin: a distinct entry of the config.
struct KernelVariant {
  std::string name;  // from the compile and launch knobs
  Fields launch_knobs;
};

// One cubin of a registry.
struct Kernel {
  std::string name;  // from the compile knobs; also the entry point
  std::string family;
  std::string arch;
  Fields knobs;                         // compile knobs, defaults filled in
  std::vector<KernelVariant> variants;  // at least one
  std::string hash;                     // of the cubin
  std::string ptx_hash = {};            // empty if the registry has no PTX of it
  int argument_version = 0;
  int threads = 0;
  int registers = 0;
  int64_t static_shared_bytes = 0;
  bool supports_pdl = false;
};

}  // namespace gs
