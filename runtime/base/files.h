#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace gs {

inline constexpr int64_t kMebibyte = int64_t{1} << 20;

// A whole file or pipe. Throws bad input, naming it, if it cannot be read, is longer than `max_bytes` or is a Git LFS
// pointer.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);

// Readers see the old contents or the new, even after a crash. A symbolic link and the file's permissions are kept,
// and a device or pipe is written to directly. Throws a system error.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);

// Removes the temporary files of writers that were killed. The caller makes sure that no other is at work.
void remove_unfinished_writes(const std::filesystem::path& path);

// Waits for an exclusive lock on `path`, which is made if missing. It excludes threads and processes, and ends with
// this object or its process. Throws a system error.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace gs
