#include "runtime/base/file_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/base/fork.h"

namespace gs {
namespace {

// Under the fork-safe mutex. Never destroyed, since files are still saved at exit.
std::vector<FileLock*>& open_locks() {
  static auto* const locks = new std::vector<FileLock*>;
  return *locks;
}

int open_lock_file(const std::filesystem::path& path) {
  constexpr int kFlags = O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  const int descriptor = open(path.c_str(), O_RDWR | kFlags, DEFFILEMODE);
  // Another user may have made it. Only network file systems need it writable.
  return descriptor < 0 && errno == EACCES ? open(path.c_str(), O_RDONLY | kFlags, DEFFILEMODE) : descriptor;
}

// Root must not give away some other file that was put in a lock's place.
bool is_only_a_lock(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1 && status.st_size == 0;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, const std::filesystem::path& guarded) {
  [[maybe_unused]] static const int handler_added = pthread_atfork(nullptr, nullptr, close_all_in_child);
  int cause = 0;
  {
    const std::lock_guard no_fork(fork_safe_mutex());
    open_locks().push_back(this);
    descriptor_ = open_lock_file(path);
    if (descriptor_ < 0) cause = errno;
  }
  if (cause == 0 && is_only_a_lock(descriptor_)) copy_access(guarded, descriptor_);
  while (cause == 0 && flock(descriptor_, LOCK_EX) != 0) cause = errno == EINTR ? 0 : errno;
  if (cause == 0) return;
  const char* remedy = descriptor_ < 0 ? "" : ". Use a file system that has flock, such as a local one";
  release();
  fail(ErrorKind::kSystem, "cannot lock {}: {}{}", path.string(), std::generic_category().message(cause), remedy);
}

// A lock lasts until every copy of its descriptor is closed.
void FileLock::close_all_in_child() {
  for (FileLock* lock : open_locks()) close(std::exchange(lock->descriptor_, -1));
  open_locks().clear();
}

void FileLock::release() {
  const std::lock_guard no_fork(fork_safe_mutex());
  std::erase(open_locks(), this);
  if (descriptor_ < 0) return;
  flock(descriptor_, LOCK_UN);  // a child of vfork or clone ran no handler
  close(descriptor_);
}

}  // namespace gs
