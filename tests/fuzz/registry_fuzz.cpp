#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"
#include "runtime/registry/registry.h"

namespace {

void read_whole_registry(std::string_view bytes) {
  try {
    const gs::Registry registry(bytes, "fuzz.registry");
    for (const gs::Kernel& kernel : registry.kernels()) {
      for (const gs::KernelVariant& variant : kernel.variants) gs::check_variant(kernel, variant);
    }
    for (size_t index = 0; index < registry.kernels().size(); ++index) registry.cubin(index);
  } catch (const gs::Error& error) {
    if (error.kind() != gs::ErrorKind::kBadInput || !std::string_view(error.what()).starts_with("fuzz.registry")) throw;
  }
}

}  // namespace

// No mutation would get past the hash, so the input is also read as an index, a zero byte and frames, and sealed.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  read_whole_registry(input);
  const std::string_view index = input.substr(0, input.find('\0'));
  read_whole_registry(gs::seal_registry(index, input.substr(std::min(index.size() + 1, size))));
  return 0;
}
