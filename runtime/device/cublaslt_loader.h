#pragma once

#include <optional>
#include <string>

#include "runtime/device/shared_library.h"

namespace gs {

// Lists files or folders, with colons between, to take cuBLASLt from before the usual places.
inline constexpr const char* kCublasLtVariable = "GEMMSMITH_CUBLASLT";

// Throws a system error if it is not installed.
SharedLibrary load_cublaslt();

// The file that `load_cublaslt` gives this process, if any.
std::optional<std::string> cublaslt_path();

}  // namespace gs
