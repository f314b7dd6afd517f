#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "runtime/cache/cache.h"

namespace gs {

// Is told of a journal that is missing, or belongs to another cache.
using CacheWarning = std::function<void(std::string_view)>;

// Takes no lock and writes nothing. Throws bad input, naming file and cause, if the file is missing, damaged or of a
// newer version: serving logs that and goes on with an empty cache.
Cache load_cache(const std::filesystem::path& path, const CacheWarning& warn = {});

// Locks, rereads (a missing file is an empty cache), applies `edit` and renames the result into place. A file that
// cannot be loaded is an error and stays as it is. Returns what was written.
Cache edit_cache(const std::filesystem::path& path, const std::function<void(Cache&)>& edit,
                 const CacheWarning& warn = {});

// Saves results as they come, beside any number of other writers, at a cost that does not grow with the cache.
class CacheWriter {
 public:
  // Loads or creates the file. Throws, before any work is spent, if it is damaged, newer or cannot be written.
  explicit CacheWriter(std::filesystem::path path, CacheWarning warn = {});

  // The file as it was opened, and what was saved since.
  const Cache& cache() const { return cache_; }

  // Stamps the entries as the newest and merges them and the uses in. Once it returns, they survive a kill.
  void save(CachedProblem result);

  // Leaves everything in the one file. Until then, a large cache has its latest results in a journal beside it.
  void finish();

 private:
  bool append_to_journal(Cache& results);

  std::filesystem::path path_;
  CacheWarning warn_;
  Cache cache_;
  std::string journal_id_;  // the file's, when last seen; empty until this writer has used a journal
};

}  // namespace gs
