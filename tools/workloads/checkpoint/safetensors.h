// The headers of safetensors files. No weight is read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace gs {

struct TensorHeader {
  std::string dtype;  // as the file has it: "BF16", "F8_E4M3"
  std::vector<int64_t> shape;
  int64_t elements;
};

using TensorHeaders = std::map<std::string, TensorHeader>;

struct CheckpointHeaders {
  TensorHeaders tensors;
  std::string unavailable;  // why there are no tensors although the folder has such files, as after half a download
  std::vector<std::string> notes;
};

// `path` is a model's folder or one file. Throws bad input, naming the file, for a damaged or oversized header.
CheckpointHeaders read_checkpoint_headers(const std::filesystem::path& path);

}  // namespace gs
