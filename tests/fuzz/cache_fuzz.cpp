#include "runtime/base/error.h"
#include "runtime/cache/cache_text.h"
#include "tools/report/html/report.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gs::Cache cache;
  try {
    cache = gs::parse_cache({reinterpret_cast<const char*>(data), size}, "fuzz.json");
  } catch (const gs::Error& error) {
    if (error.kind() != gs::ErrorKind::kBadInput || !std::string_view(error.what()).starts_with("fuzz.json")) throw;
    return 0;
  }
  for (const gs::CachedProblem* problem : cache.problems()) {
    for (const gs::Bucket& range : cache.ranges(problem->key, gs::Bucket().m_max)) {
      if (cache.advise(problem->key, range.m_min).entries != cache.advise(problem->key, range.m_max).entries)
        __builtin_trap();
    }
  }
  if (gs::report_html(cache, "fuzz.json").find("<script") != std::string::npos) __builtin_trap();
  if (gs::parse_cache(gs::cache_text(cache), "saved.json").entry_count() != cache.entry_count()) __builtin_trap();
  return 0;
}
