// Stands in for the built-in registry, so that the fuzzers need no cubins.
#include "gemmsmith/registry.h"
#include "runtime/registry/registry.h"

const char* gemmsmith_builtin_registry(size_t* size) {
  static const std::string bytes = gs::encode_registry({}, "none");
  *size = bytes.size();
  return bytes.data();
}
