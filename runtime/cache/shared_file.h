#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"

namespace gs {

// FILE + suffix, beside the file itself if `path` is a link to it.
std::filesystem::path companion_path(const std::filesystem::path& path, std::string_view suffix);

// 0 if there is no such file.
int64_t file_bytes(const std::filesystem::path& path);

// Throws, with the cause, unless this process may create or replace the file.
void check_replaceable(const std::filesystem::path& path);

// Checks that, and locks FILE.lock, to update a file that several processes share.
FileLock lock_for_update(const std::filesystem::path& path);

}  // namespace gs
