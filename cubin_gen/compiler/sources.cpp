#include "cubin_gen/compiler/sources.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

// Each source folder stands for kernels/, which an include may name or leave out.
std::string_view path_in_folder(std::string_view name) {
  constexpr std::string_view kRoot = "kernels/";
  return name.starts_with(kRoot) ? name.substr(kRoot.size()) : name;
}

std::optional<std::string> find_source(std::string_view name, const std::vector<std::filesystem::path>& folders) {
  for (const std::filesystem::path& folder : folders) {
    const std::filesystem::path path = folder / path_in_folder(name);
    if (std::filesystem::exists(path)) return read_file(path, 16 * kMebibyte);
  }
  return std::nullopt;
}

std::vector<std::string> quoted_includes(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::array<char, 256> name{};
    if (std::sscanf(line.c_str(), " # include \"%255[^\"]", name.data()) == 1) names.emplace_back(name.data());
  }
  return names;
}

}  // namespace

SourceSet read_sources(std::string_view name, const std::vector<std::filesystem::path>& folders) {
  std::optional<std::string> text = find_source(name, folders);
  if (!text) {
    bad_input("the kernel source {} is not in {}; name its folder with --source-dir", name,
              join(folders, " or ", [](const std::filesystem::path& folder) { return folder.string(); }));
  }
  std::vector<SourceFile> files = {{std::string(name), std::move(*text)}};
  std::string identity;
  for (size_t next = 0; next < files.size(); ++next) {
    identity += files[next].name + content_hash(files[next].text);
    for (const std::string& included : quoted_includes(files[next].text)) {
      if (std::ranges::find(files, included, &SourceFile::name) != files.end()) continue;
      const auto same = std::ranges::find(files, path_in_folder(included),
                                          [](const SourceFile& file) { return path_in_folder(file.name); });
      if (same != files.end()) {
        // To the compiler a second spelling is another file, which #pragma once would let in again.
        files.push_back({included, fmt::format("#include \"{}\"\n", same->name)});
      } else if (auto header = find_source(included, folders)) {
        // A missing one may be under a false #if. If it is not, the compiler says so.
        files.push_back({included, std::move(*header)});
      }
    }
  }
  return {std::move(files), content_hash(identity)};
}

}  // namespace gs
