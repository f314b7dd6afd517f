#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "runtime/base/files.h"

namespace gs {

// FILE + suffix, beside the file itself if `path` is a link to it.
std::filesystem::path companion_path(const std::filesystem::path& path, std::string_view suffix);

// 0 if there is no such file.
int64_t file_bytes(const std::filesystem::path& path);

// Locks FILE.lock, to update a file that several processes share. Throws if the file is not one that may be replaced.
FileLock lock_for_update(const std::filesystem::path& path);

}  // namespace gs
