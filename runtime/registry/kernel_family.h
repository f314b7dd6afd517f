#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/fields.h"

namespace gs {

// A target that NVRTC compiles for.
struct Architecture {
  std::string_view name;  // "sm_90a"
  int compute_capability = 0;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
};

enum class KnobStage { kCompile, kLaunch };

// One row of a family's table, which drives parsing, validation, names, compile options and listing.
//
// A compile knob reaches the source as a macro: tileM=128 as GS_TILE_M=128, weights=fp8_block as GS_WEIGHTS=kFp8Block.
// In a name, a number follows its label, a string stands alone, and a flag is its label when true. A knob that is at
// its default is left out unless `always_named`, so that a new knob renames no tactic.
struct Knob {
  std::string_view key;
  std::string_view label;
  KnobStage stage = KnobStage::kCompile;
  std::optional<Value> default_value = {};  // none: a config must set it
  std::vector<Value> choices = {};          // empty: a flag, or an integer in [min, max] that `step` divides
  int64_t min = 0;
  int64_t max = 0;
  int64_t step = 1;
  bool always_named = false;
  std::string_view meaning = {};
};

struct KnobFault {
  std::string key;
  std::string reason;
};

struct Footprint {
  int threads = 0;
  int64_t shared_bytes = 0;  // dynamic, for these launch knobs
};

// A source file and its knobs. The file defines `extern "C" __global__ void GS_ENTRY(Args)`, with one struct from
// kernels/args as its only parameter. A config picks the family with "kernel" and the target with "arch".
struct KernelFamily {
  std::string_view name;
  std::string_view source;                      // under kernels/
  std::vector<std::string_view> architectures;  // those it can be built for; the first is the default
  std::vector<Knob> knobs = {};
  // Raised when Args or what they mean changes, so that older cubins are listed but never launched.
  int argument_version = 1;
  // From sm_90 on, it executes griddepcontrol.wait before touching global memory, so it may start early.
  bool supports_pdl = false;
  // Packing, verification, the last fallback: taken from the built-in registry when a user's has none of this family.
  bool is_support = false;
  // Both see every knob, defaults filled in. `validate` holds the rules between knobs, and may be null.
  std::optional<KnobFault> (*validate)(const Fields& knobs, const Architecture& architecture) = nullptr;
  Footprint (*footprint)(const Fields& knobs, const Architecture& architecture) = nullptr;
};

std::span<const KernelFamily> kernel_families();
const KernelFamily* find_family(std::string_view name);

// The family's name, then the knobs that `knobs` holds, in table order. With the compile knobs alone it names a
// cubin; with the launch knobs too, a tactic.
std::string name_from_knobs(const KernelFamily& family, const Fields& knobs);

}  // namespace gs
