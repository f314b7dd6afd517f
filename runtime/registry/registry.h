// The registry file, in little-endian byte order:
//
//   8 bytes  "GSMITHRG"
//   4        format version
//   32       content_hash of everything after it
//   8        length of the file
//   8        length of the index
//   ...      the index: JSON in one zstd frame
//   ...      a zstd frame for each cubin, in the index's order
//   ...      a zstd frame for each that has PTX, in the same order
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/files.h"
#include "runtime/registry/kernel.h"

namespace gs {

inline constexpr int64_t kMaxRegistryBytes = 1024 * kMebibyte;

struct CompiledKernel {
  Kernel kernel;
  std::string cubin;
  std::string ptx = {};  // with its closing zero byte
};

std::string encode_registry(std::span<const CompiledKernel> kernels, std::string_view compiler);

// Puts the header before an index and the cubins' frames.
std::string seal_registry(std::string_view index_json, std::string_view frames);

bool starts_like_registry(std::string_view bytes);

class Registry {
 public:
  // Throws bad input, naming `source`, for anything but an intact registry. `bytes` must outlive this object.
  Registry(std::string_view bytes, std::string source);

  static Registry read(const std::filesystem::path& path);

  const std::string& source() const { return source_; }
  const std::vector<Kernel>& kernels() const { return kernels_; }

  // Decompressed, and checked against the kernel's hashes.
  std::vector<std::byte> cubin(size_t index) const;
  std::vector<std::byte> ptx(size_t index) const;

 private:
  void read_index(std::string_view index_json, std::string_view frames);

  std::string source_;
  std::shared_ptr<const std::string> file_;  // null if the bytes are borrowed
  std::vector<Kernel> kernels_;
  std::vector<std::string_view> frames_;
  std::vector<std::string_view> ptx_frames_;
};

}  // namespace gs
