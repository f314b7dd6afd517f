#include "runtime/cache/shared_file.h"

#include <unistd.h>

#include "runtime/base/error.h"

namespace gs {

std::filesystem::path companion_path(const std::filesystem::path& path, std::string_view suffix) {
  std::error_code missing;
  std::filesystem::path real = std::filesystem::canonical(path, missing);
  if (missing) real = path;
  return real += suffix;
}

int64_t file_bytes(const std::filesystem::path& path) {
  std::error_code missing;
  const auto bytes = std::filesystem::file_size(path, missing);
  return missing ? 0 : static_cast<int64_t>(bytes);
}

FileLock lock_for_update(const std::filesystem::path& path) {
  std::error_code unknown;
  const auto status = std::filesystem::status(path, unknown);
  if (std::filesystem::exists(status)) {
    if (!std::filesystem::is_regular_file(status)) bad_input("cannot write {}: it is not a plain file", path.string());
    if (access(path.c_str(), W_OK) != 0) bad_input("cannot write {}: it is read-only", path.string());
  } else if (!path.has_filename()) {
    bad_input("cannot write \"{}\": it names no file", path.string());
  } else if (path.has_parent_path() && !std::filesystem::is_directory(path.parent_path(), unknown)) {
    bad_input("cannot write {}: there is no folder {}", path.string(), path.parent_path().string());
  }
  return FileLock(companion_path(path, ".lock"));
}

}  // namespace gs
