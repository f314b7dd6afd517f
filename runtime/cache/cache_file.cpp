// Merging an entry twice changes nothing, so a kill between any two steps is harmless.
#include "runtime/cache/cache_file.h"

#include <algorithm>
#include <ctime>
#include <fstream>

#include "runtime/base/error.h"
#include "runtime/cache/cache_text.h"
#include "runtime/cache/journal.h"
#include "runtime/cache/shared_file.h"

namespace gs {
namespace {

// Up to here a rewrite costs about as much as its sync, and the file alone is always complete.
constexpr int64_t kAlwaysRewrittenBytes = kMebibyte / 8;

struct LoadedCache {
  Cache cache;
  bool has_foreign_journal = false;
};

LoadedCache load_with_journal(const std::filesystem::path& path, const CacheWarning& warn) {
  // A writer renames the file before it empties the journal, so reading in the other order misses nothing.
  const Journal journal(path);
  const bool had_journal = journal.exists();
  const std::string lines = journal.read();
  LoadedCache loaded = {parse_cache(read_file(path, kMaxCacheBytes), path.string())};
  // A journal that has changed meanwhile is a writer's at work.
  loaded.has_foreign_journal = !journal.replay(lines, loaded.cache) && journal.read() == lines;
  if (warn && loaded.has_foreign_journal) {
    warn(fmt::format("{} is ignored: it is left from an unfinished tuning, and {} has been replaced since",
                     journal.path().string(), path.string()));
  } else if (warn && !loaded.cache.journal_id().empty() && !had_journal && !journal.exists()) {
    warn(fmt::format(
        "{} is from an unfinished tuning, whose latest results are missing without {}; tune again for those",
        path.string(), journal.path().string()));
  }
  return loaded;
}

// The caller holds the lock. An empty file, as mktemp leaves, has nothing to lose.
Cache load_for_update(const std::filesystem::path& path, const CacheWarning& warn) {
  const Journal journal(path);
  if (file_bytes(path) == 0) {
    if (journal.bytes() == 0) return {};
    if (std::filesystem::exists(path)) {
      bad_input("{} is empty, but {} holds results for it. Restore the cache, or delete it to start afresh",
                path.string(), journal.path().string());
    }
    journal.set_aside();  // the user deleted or moved the cache that it belonged to
    return {};
  }
  try {
    LoadedCache loaded = load_with_journal(path, warn);
    if (loaded.has_foreign_journal) journal.set_aside();
    return std::move(loaded.cache);
  } catch (const Error& error) {
    fail(error.kind(), "{}. It was left as it is: repair it, move it away or write to another file", error.what());
  }
}

// With an id, the file gets an empty journal; without, none.
void replace_cache(const std::filesystem::path& path, Cache& cache, const std::string& journal_id = {}) {
  cache.journal_id() = journal_id;
  write_file_atomically(path, cache_text(cache));
  journal_id.empty() ? Journal(path).remove() : Journal(path).start();
}

// The id is among the first members, so this need not read the file.
bool starts_with_id(const std::filesystem::path& path, const std::string& journal_id) {
  std::string start(128, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return !journal_id.empty() && start.find(journal_id) != std::string::npos;
}

// Later than all that the new entry competes with, even if a clock elsewhere ran ahead.
int64_t next_stamp(const CachedProblem* known, const Bucket& bucket) {
  int64_t stamp = std::time(nullptr);
  if (known == nullptr) return stamp;
  for (const CacheEntry& other : known->entries) {
    if (other.bucket.overlaps(bucket)) stamp = std::max(stamp, other.tuned_at + 1);
  }
  return stamp;
}

bool adds_nothing(const CachedProblem& result, const CachedProblem* known) {
  const auto is_known = [&](const ProblemUse& use) {
    const auto same = [&](const ProblemUse& other) {
      return other.model == use.model && other.name == use.name && other.count == use.count;
    };
    return (use.model.empty() && use.name.empty()) ||
           (known != nullptr && std::any_of(known->uses.begin(), known->uses.end(), same));
  };
  return result.entries.empty() && result.pins.empty() && result.bans.empty() &&
         std::all_of(result.uses.begin(), result.uses.end(), is_known);
}

}  // namespace

Cache load_cache(const std::filesystem::path& path, const CacheWarning& warn) {
  return load_with_journal(path, warn).cache;
}

Cache edit_cache(const std::filesystem::path& path, const std::function<void(Cache&)>& edit, const CacheWarning& warn) {
  const FileLock lock = lock_for_update(path);
  Cache cache = load_for_update(path, warn);
  edit(cache);
  replace_cache(path, cache);
  return cache;
}

CacheWriter::CacheWriter(std::filesystem::path path, CacheWarning warn)
    : path_(std::move(path)), warn_(std::move(warn)) {
  const FileLock lock = lock_for_update(path_);
  remove_unfinished_writes(path_);
  cache_ = load_for_update(path_, warn_);
  if (file_bytes(path_) == 0) replace_cache(path_, cache_);
}

// A writer's first save never appends, so that no copy of the file from before its work has the journal's id.
bool CacheWriter::append_to_journal(Cache& results) {
  const Journal journal(path_);
  if (journal_id_.empty() || journal.bytes() >= file_bytes(path_)) return false;
  if (!starts_with_id(path_, journal_id_)) journal_id_ = load_for_update(path_, warn_).journal_id();
  results.journal_id() = journal_id_;
  return !journal_id_.empty() && journal.append(results);
}

void CacheWriter::save(CachedProblem result) {
  const CachedProblem* known = cache_.find(result.key);
  if (adds_nothing(result, known)) return;
  for (CacheEntry& entry : result.entries) entry.tuned_at = next_stamp(known, entry.bucket);
  Cache added;
  added.merge(result);
  cache_.merge(std::move(result));

  const FileLock lock = lock_for_update(path_);
  if (append_to_journal(added)) return;
  Cache current = load_for_update(path_, {});
  current.merge(std::move(added));
  journal_id_ = file_bytes(path_) > kAlwaysRewrittenBytes ? Journal::new_id() : "";
  replace_cache(path_, current, journal_id_);
}

void CacheWriter::finish() {
  if (Journal(path_).exists() || starts_with_id(path_, cache_.journal_id())) edit_cache(path_, [](Cache& /*cache*/) {});
}

}  // namespace gs
