#include "runtime/base/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "runtime/base/error.h"

namespace gs {
namespace {

struct StdioCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using StdioFile = std::unique_ptr<std::FILE, StdioCloser>;

[[noreturn]] void fail_with_errno(ErrorKind kind, std::string_view verb, const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(kind, "cannot {} {}: {}", verb, path.string(), cause);
}

[[noreturn]] void refuse_long_file(const std::filesystem::path& path, int64_t max_bytes) {
  bad_input("{} is longer than the limit of {} bytes for this kind of file", path.string(), max_bytes);
}

bool write_and_flush(std::FILE* file, std::string_view contents) {
  return (contents.empty() || std::fwrite(contents.data(), contents.size(), 1, file) == 1) && std::fflush(file) == 0;
}

void copy_acl(const std::filesystem::path& model, int descriptor) {
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t bytes = getxattr(model.c_str(), kAcl, acl.data(), acl.size());
  if (bytes > 0) {
    fsetxattr(descriptor, kAcl, acl.data(), bytes, 0);
  } else {
    fremovexattr(descriptor, kAcl);  // a new file inherits its folder's
  }
}

}  // namespace

std::string read_file(const std::filesystem::path& path, int64_t max_bytes) {
  const StdioFile file(std::fopen(path.c_str(), "rbe"));
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_with_errno(ErrorKind::kBadInput, "read", path);
  if (S_ISREG(status.st_mode) && status.st_size > max_bytes) refuse_long_file(path, max_bytes);

  std::string contents;
  if (S_ISREG(status.st_mode)) contents.reserve(status.st_size);
  std::array<char, 16384> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    contents.append(chunk.data(), count);
    if (std::ssize(contents) > max_bytes) refuse_long_file(path, max_bytes);
  }
  if (std::ferror(file.get()) != 0) fail_with_errno(ErrorKind::kBadInput, "read", path);
  if (contents.starts_with("version https://git-lfs."))
    bad_input("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", path.string());
  return contents;
}

std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;
  for (int hop = 0; hop < kMaxLinks; ++hop) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

void copy_access(const std::filesystem::path& model, int descriptor) {
  struct stat wanted {};
  if (stat(model.c_str(), &wanted) != 0) return;
  constexpr auto kSameOwner = static_cast<uid_t>(-1);
  const bool has_group =
      fchown(descriptor, wanted.st_uid, wanted.st_gid) == 0 || fchown(descriptor, kSameOwner, wanted.st_gid) == 0;
  mode_t mode = wanted.st_mode & ACCESSPERMS;
  if (!has_group) mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
  copy_acl(model, descriptor);
  fchmod(descriptor, mode);
}

void write_file_atomically(const std::filesystem::path& path, std::string_view contents,
                           const std::filesystem::path& access_of) {
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    const StdioFile stream(std::fopen(path.c_str(), "wbe"));
    if (!stream || !write_and_flush(stream.get(), contents)) fail_with_errno(ErrorKind::kSystem, "write", path);
    return;
  }

  const std::filesystem::path target = follow_links(path);
  const std::string temporary = fmt::format("{}.{}-{:08x}.tmp", target.string(), getpid(), std::random_device()());
  // Whoever opened it before it had its access could go on to read it.
  const mode_t first_mode = exists || !access_of.empty() ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, first_mode);
  const StdioFile file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
  if (!file) fail_with_errno(ErrorKind::kSystem, "write", path);
  copy_access(access_of.empty() ? path : access_of, descriptor);
  if (!write_and_flush(file.get(), contents) || fsync(fileno(file.get())) != 0 ||
      std::rename(temporary.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    unlink(temporary.c_str());
    errno = cause;
    fail_with_errno(ErrorKind::kSystem, "write", path);
  }
}

void remove_unfinished_writes(const std::filesystem::path& path) {
  constexpr const char* kTemporarySuffix = ".[0-9]*-????????.tmp";
  std::error_code ignored;
  const std::filesystem::path target = std::filesystem::absolute(follow_links(path), ignored);
  for (std::filesystem::directory_iterator entry(target.parent_path(), ignored), end; entry != end;
       entry.increment(ignored)) {
    const std::string& name = entry->path().native();
    if (name.starts_with(target.native()) && fnmatch(kTemporarySuffix, &name[target.native().size()], 0) == 0)
      unlink(name.c_str());
  }
}

}  // namespace gs
