#include "runtime/cache/journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "runtime/base/error.h"
#include "runtime/cache/cache_text.h"
#include "runtime/cache/shared_file.h"

namespace gs {
namespace {

// The cache's may have been changed since the journal was started.
bool has_same_access(const std::filesystem::path& one, const std::filesystem::path& other) {
  struct stat first {};
  struct stat second {};
  return stat(one.c_str(), &first) == 0 && stat(other.c_str(), &second) == 0 && first.st_mode == second.st_mode &&
         first.st_gid == second.st_gid;
}

}  // namespace

Journal::Journal(std::filesystem::path cache_path)
    : cache_path_(std::move(cache_path)), path_(companion_path(cache_path_, ".journal")) {}

std::string Journal::new_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

bool Journal::exists() const { return access(path_.c_str(), F_OK) == 0; }

int64_t Journal::bytes() const { return file_bytes(path_); }

std::string Journal::read() const {
  try {
    return bytes() > 0 ? read_file(path_, kMaxCacheBytes) : "";
  } catch (const Error&) {
    if (bytes() > 0) throw;
    return "";  // a writer has just folded it in
  }
}

bool Journal::replay(std::string_view lines, Cache& cache) const {
  bool all_belong = true;
  int64_t number = 0;
  for (size_t start = 0, end = 0; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
    Cache results =
        parse_cache(lines.substr(start, end - start), fmt::format("{}, line {},", path_.string(), ++number));
    const bool belongs = results.journal_id().empty() || results.journal_id() == cache.journal_id();  // 0.1 wrote no id
    if (belongs) cache.merge(std::move(results));
    all_belong &= belongs;
  }
  return all_belong;
}

void Journal::start() const {
  if (std::filesystem::is_symlink(path_)) remove();  // or its target would be emptied
  write_file_atomically(path_, "", /*access_of=*/cache_path_);
}

bool Journal::append(const Cache& results) const {
  const std::string line = cache_line(results);
  const int file = open(path_.c_str(), O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
  if (file < 0) return false;
  char last = '\n';
  const off_t size = lseek(file, 0, SEEK_END);
  const bool whole = size == 0 || (pread(file, &last, 1, size - 1) == 1 && last == '\n');
  const bool appended = whole && has_same_access(path_, cache_path_) &&
                        write(file, line.data(), line.size()) == std::ssize(line) && fsync(file) == 0;
  close(file);
  return appended;
}

void Journal::remove() const { unlink(path_.c_str()); }

void Journal::set_aside() const { std::filesystem::rename(path_, std::filesystem::path(path_) += ".old"); }

}  // namespace gs
