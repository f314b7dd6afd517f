#include "cubin_gen/config/cubin_set.h"
#include "runtime/base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr int64_t kMaxEntriesExpanded = 200;
  try {
    const gs::Config config = gs::parse_config({reinterpret_cast<const char*>(data), size}, "fuzz.json");
    if (config.entry_count > kMaxEntriesExpanded) return 0;
    gs::CubinSet cubins;
    int64_t count = 0;
    gs::for_each_entry(config, [&](const gs::ConfigEntry& entry) {
      ++count;
      if (entry.faults.empty()) cubins.add(entry);
    });
    if (count != config.entry_count) __builtin_trap();
  } catch (const gs::Error& error) {
    if (error.kind() != gs::ErrorKind::kBadInput || !std::string_view(error.what()).starts_with("fuzz.json")) throw;
  }
  return 0;
}
