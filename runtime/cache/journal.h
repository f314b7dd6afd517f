// Rewriting a large cache for every result would make a long tuning quadratic. So results are appended to FILE.journal,
// each line a small cache of its own. The file and the lines share a random id, which is new after every rewrite: a
// journal that is left beside another file, or an earlier copy of the same one, is thereby known not to be its own.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/cache/cache.h"

namespace gs {

// All but `read` need the cache's lock.
class Journal {
 public:
  explicit Journal(std::filesystem::path cache_path);

  static std::string new_id();

  const std::filesystem::path& path() const { return path_; }
  bool exists() const;
  int64_t bytes() const;

  // Empty if there is none.
  std::string read() const;

  // Merges those of `lines` that belong to the cache, and says whether all did. A last line that was cut short is none.
  bool replay(std::string_view lines, Cache& cache) const;

  // Makes it empty, with the access of the cache.
  void start() const;

  // False if that cannot be done safely, as after a line that a kill cut short.
  bool append(const Cache& results) const;

  void remove() const;

  // Renames it FILE.journal.old.
  void set_aside() const;

 private:
  std::filesystem::path cache_path_;
  std::filesystem::path path_;
};

}  // namespace gs
