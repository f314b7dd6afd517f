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

// Readers see the old contents or the new, even after a crash. A symbolic link is kept, and so is the file's access
// (see `copy_access`), unless `access_of` names another file to take it from. A device or pipe is written to directly.
// Throws a system error.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents,
                           const std::filesystem::path& access_of = {});

// Gives an open file the owner, group, permissions and ACL of `model`, if that exists. Only root can give a file away,
// so another user stays its owner; a group that cannot be kept passes its rights to no other.
void copy_access(const std::filesystem::path& model, int descriptor);

// Unlike canonical(), this follows a link whose target does not exist yet.
std::filesystem::path follow_links(std::filesystem::path path);

// Removes the temporary files of writers that were killed. The caller makes sure that no other is at work.
void remove_unfinished_writes(const std::filesystem::path& path);

}  // namespace gs
