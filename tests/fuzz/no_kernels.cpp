// Stands in for the built-in registry, so that the fuzzers need no cubins.
#include "runtime/device/builtin_registry.h"

const gs::Registry& gs::builtin_registry() {
  static const std::string bytes = encode_registry({}, "none");
  static const Registry registry(bytes, "an empty registry");
  return registry;
}
