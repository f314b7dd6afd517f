#pragma once

#include <filesystem>

namespace gs {

// Waits for an exclusive lock on `path`, which is made if missing and gets the access of the file `guarded`, if any. It
// excludes threads and processes, and ends with this object or its process: a forked child has no part in it. Throws a
// system error.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path, const std::filesystem::path& guarded = {});
  ~FileLock() { release(); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  static void close_all_in_child();
  void release();

  int descriptor_ = -1;
};

}  // namespace gs
