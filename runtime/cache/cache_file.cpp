// Rewriting a large cache for every result would make a long tuning quadratic. So results are appended to FILE.journal,
// each line a small cache of its own, and folded into the file whenever the journal has outgrown it. Merging an entry
// twice changes nothing, so a kill between any two steps is harmless.
#include "runtime/cache/cache_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "runtime/base/error.h"
#include "runtime/cache/cache_text.h"
#include "runtime/cache/shared_file.h"

namespace gs {
namespace {

constexpr int64_t kMaxCacheBytes = 1024 * kMebibyte;

// Up to here a rewrite costs about as much as its sync, and the file alone is always complete.
constexpr int64_t kAlwaysRewrittenBytes = kMebibyte / 8;

std::filesystem::path journal_path(const std::filesystem::path& path) { return companion_path(path, ".journal"); }

std::string read_journal(const std::filesystem::path& journal) {
  try {
    return file_bytes(journal) > 0 ? read_file(journal, kMaxCacheBytes) : "";
  } catch (const Error&) {
    if (file_bytes(journal) > 0) throw;
    return "";  // a writer has just folded it in
  }
}

// False if that cannot be done safely, as after a line that a kill cut short.
bool append_line(const std::filesystem::path& journal, std::string line) {
  std::replace(line.begin(), line.end() - 1, '\n', ' ');
  const int file = open(journal.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) return false;
  char last = '\n';
  const off_t size = lseek(file, 0, SEEK_END);
  const bool whole = size == 0 || (pread(file, &last, 1, size - 1) == 1 && last == '\n');
  const bool appended = whole && write(file, line.data(), line.size()) == std::ssize(line) && fsync(file) == 0;
  close(file);
  return appended;
}

// The caller holds the lock. An empty file, as mktemp leaves, has nothing to lose.
Cache load_for_update(const std::filesystem::path& path) {
  if (file_bytes(path) == 0) {
    std::error_code missing;
    if (std::filesystem::exists(path, missing) && file_bytes(journal_path(path)) > 0) {
      bad_input("{} is empty, but {} holds results for it. Restore the cache, or delete it to start afresh",
                path.string(), journal_path(path).string());
    }
    std::filesystem::remove(journal_path(path), missing);  // the user deleted the cache that it belonged to
    return {};
  }
  try {
    return load_cache(path);
  } catch (const Error& error) {
    fail(error.kind(), "{}. It was left as it is: repair it, move it away or write to another file", error.what());
  }
}

void replace_cache(const std::filesystem::path& path, const Cache& cache) {
  write_file_atomically(path, cache_text(cache));
  std::error_code missing;
  std::filesystem::remove(journal_path(path), missing);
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

Cache load_cache(const std::filesystem::path& path) {
  // A writer renames the file before it removes the journal, so reading in the other order misses nothing.
  const std::filesystem::path journal = journal_path(path);
  const std::string lines = read_journal(journal);
  Cache cache = parse_cache(read_file(path, kMaxCacheBytes), path.string());
  int64_t number = 0;
  for (size_t start = 0, end = 0; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string source = fmt::format("{}, line {},", journal.string(), ++number);
    cache.merge(parse_cache(std::string_view(lines).substr(start, end - start), source));
  }
  return cache;
}

Cache edit_cache(const std::filesystem::path& path, const std::function<void(Cache&)>& edit) {
  const FileLock lock = lock_for_update(path);
  Cache cache = load_for_update(path);
  edit(cache);
  replace_cache(path, cache);
  return cache;
}

CacheWriter::CacheWriter(std::filesystem::path path) : path_(std::move(path)) {
  const FileLock lock = lock_for_update(path_);
  remove_unfinished_writes(path_);
  cache_ = load_for_update(path_);
  if (file_bytes(path_) == 0) replace_cache(path_, cache_);
}

void CacheWriter::save(CachedProblem result) {
  const CachedProblem* known = cache_.find(result.key);
  if (adds_nothing(result, known)) return;
  for (CacheEntry& entry : result.entries) entry.tuned_at = next_stamp(known, entry.bucket);
  Cache added;
  added.merge(result);
  cache_.merge(std::move(result));

  const FileLock lock = lock_for_update(path_);
  const int64_t bytes = file_bytes(path_);
  const std::filesystem::path journal = journal_path(path_);
  if (bytes > kAlwaysRewrittenBytes && file_bytes(journal) < bytes && append_line(journal, cache_text(added))) return;
  Cache current = load_for_update(path_);
  current.merge(std::move(added));
  replace_cache(path_, current);
}

void CacheWriter::finish() {
  if (file_bytes(journal_path(path_)) > 0) edit_cache(path_, [](Cache& /*cache*/) {});
}

}  // namespace gs
