#include "runtime/cache/shared_file.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "runtime/base/error.h"

namespace gs {

std::filesystem::path companion_path(const std::filesystem::path& path, std::string_view suffix) {
  return follow_links(path) += suffix;
}

int64_t file_bytes(const std::filesystem::path& path) {
  std::error_code missing;
  const auto bytes = std::filesystem::file_size(path, missing);
  return missing ? 0 : static_cast<int64_t>(bytes);
}

void check_replaceable(const std::filesystem::path& path) {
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
  const std::filesystem::path folder = std::filesystem::absolute(follow_links(path), unknown).parent_path();
  if (access(folder.c_str(), W_OK) != 0) {
    fail(ErrorKind::kSystem, "cannot write {}: no file can be made in {}: {}", path.string(), folder.string(),
         std::generic_category().message(errno));
  }
}

FileLock lock_for_update(const std::filesystem::path& path) {
  check_replaceable(path);
  return FileLock(companion_path(path, ".lock"), path);
}

}  // namespace gs
