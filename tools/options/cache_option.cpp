#include "tools/options/cache_option.h"

#include <filesystem>

#include "runtime/base/error.h"
#include "runtime/cache/cache_file.h"
#include "tools/report/console.h"

namespace gs {

CacheOption::CacheOption(const Arguments& arguments, const DeviceDescription& device) {
  const auto path = arguments.text("cache");
  if (!path) return;
  try {
    cache_ = load_cache(*path, print_warning);
    note_foreign_entries(*cache_, device);
  } catch (const Error& error) {
    std::error_code unknown;
    if (!std::filesystem::exists(*path, unknown)) throw;
    print_warning(fmt::format("{}; going on without the cache, as the runner would", error.what()));
  }
}

void note_foreign_entries(const Cache& cache, const DeviceDescription& device) {
  if (const int64_t count = cache.foreign_entry_count(device); count > 0) {
    print_note(fmt::format("Foreign entries in the cache, kept but not used on {}: {}.", device.name, count));
  }
}

}  // namespace gs
