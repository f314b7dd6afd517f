#include "tools/workloads/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kMaxIndexBytes = 256 * kMebibyte;
constexpr size_t kMaxTensors = 4'000'000;
constexpr int64_t kMaxTensorElements = int64_t{1} << 48;

// 0 for a type that is newer than this list.
int64_t bits_of_dtype(std::string_view dtype) {
  if (dtype == "F4") return 4;
  if (dtype.starts_with("F8_") || lists_word("U8 I8 BOOL", dtype)) return 8;
  if (lists_word("BF16 F16 I16 U16", dtype)) return 16;
  if (lists_word("F32 I32 U32", dtype)) return 32;
  return lists_word("F64 I64 U64 C64", dtype) ? 64 : 0;
}

std::vector<int64_t> header_numbers(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) { return item.is_number_integer() && item.get<int64_t>() >= 0; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count))
    bad_input("has no \"{}\" that lists whole numbers from 0", key);
  return list->get<std::vector<int64_t>>();
}

// Raises `data_bytes` to the tensor's end.
TensorHeader tensor_header(const Json& entry, int64_t& data_bytes) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) bad_input("has no \"dtype\"");
  TensorHeader tensor = {entry["dtype"].get<std::string>(), header_numbers(entry, "shape"), 0};
  Size elements = 1;
  for (const int64_t extent : tensor.shape) elements = elements * extent;
  if (elements > kMaxTensorElements) bad_input("has more than the limit of 2^48 elements");
  tensor.elements = elements.value();

  const std::vector<int64_t> offsets = header_numbers(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) bad_input("has \"data_offsets\" that are no start and end");
  const int64_t bytes = ceil_div(tensor.elements * bits_of_dtype(tensor.dtype), 8);
  if (bytes != 0 && bytes != offsets[1] - offsets[0])
    bad_input("needs {} bytes by its shape and type, but its \"data_offsets\" span {}", bytes, offsets[1] - offsets[0]);
  data_bytes = std::max(data_bytes, offsets[1]);
  return tensor;
}

std::string header_text(const fs::path& path, uint64_t file_bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file) bad_input("{} cannot be read: {}", path.string(), std::strerror(errno));
  std::array<char, 8> prefix = {};
  if (!file.read(prefix.data(), prefix.size())) bad_input("{} is too short for a safetensors header", path.string());
  uint64_t length = 0;
  for (size_t i = 0; i < prefix.size(); ++i) length |= uint64_t{static_cast<uint8_t>(prefix[i])} << (8 * i);
  if (length > kMaxHeaderBytes) {
    bad_input("{} is damaged or no safetensors file: its header claims {} bytes, and the limit is {}", path.string(),
              length, kMaxHeaderBytes);
  }
  if (length > file_bytes - prefix.size())
    bad_input("{} is cut short: its header claims {} bytes, but the file has {}", path.string(), length, file_bytes);
  std::string text(length, '\0');
  if (!file.read(text.data(), std::ssize(text))) bad_input("the header of {} cannot be read", path.string());
  return text;
}

// Returns whether the file is long enough for its tensors.
bool add_headers(const fs::path& path, TensorHeaders& tensors) {
  const uint64_t file_bytes = fs::file_size(path);
  const std::string text = header_text(path, file_bytes);
  const std::string source = "the header of " + path.string();
  std::vector<std::string> repeated;
  const Json header = parse_json(text, source, &repeated);
  if (!header.is_object()) bad_input("{} is damaged: it holds {}, not an object", source, describe_json(header));
  if (!repeated.empty()) bad_input("{} is damaged: {:.200} is given twice", source, repeated.front());
  int64_t data_bytes = 0;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    try {
      TensorHeader tensor = tensor_header(entry, data_bytes);
      if (tensor.elements > 0) tensors.emplace(name, std::move(tensor));
    } catch (const Error& error) {
      bad_input("{} is damaged: \"{:.200}\" {}", source, name, error.what());
    }
  }
  if (tensors.size() > kMaxTensors) bad_input("{} passes the limit of {} tensors in a model", source, kMaxTensors);
  return static_cast<uint64_t>(data_bytes) <= file_bytes - sizeof(uint64_t) - text.size();
}

std::set<fs::path> indexed_files(const fs::path& index) {
  const Json document = read_json_file(index, kMaxIndexBytes);
  if (!document.contains("weight_map") || !document["weight_map"].is_object())
    bad_input("{} has no \"weight_map\" from tensors to files", index.string());
  std::set<std::string> names;
  for (const Json& name : document["weight_map"]) {
    if (!name.is_string()) bad_input("{} holds {} where a file's name must be", index.string(), describe_json(name));
    names.insert(name.get<std::string>());
  }
  std::set<fs::path> files;
  for (const std::string& name : names) files.insert(index.parent_path() / name);
  return files;
}

// A folder may hold its weights twice, under other names or types, and adapters beside them.
std::set<fs::path> checkpoint_files(const fs::path& folder) {
  std::error_code unknown;
  if (fs::exists(folder / "model.safetensors", unknown)) return {folder / "model.safetensors"};
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unknown)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".safetensors") && !name.starts_with('.') && !name.starts_with("adapter"))
      files.insert(entry.path());
  }
  const fs::path index = folder / "model.safetensors.index.json";
  if (!files.empty() && fs::exists(index, unknown)) return indexed_files(index);
  const auto is_other = [](const fs::path& file) { return !file.filename().string().starts_with("model"); };
  if (!std::ranges::all_of(files, is_other)) std::erase_if(files, is_other);
  return files;
}

std::string why_unavailable(const std::set<fs::path>& files) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  for (const fs::path& file : files) {
    const std::string name = file.filename().string();
    std::error_code unknown;
    if (!fs::is_regular_file(file, unknown)) return name + " is missing";
    std::string start(kPointer.size(), '\0');
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
    if (start == kPointer) return name + " is a Git LFS pointer";
    const std::string stem = file.stem().string();
    if (const size_t mark = stem.rfind("-of-"); mark != std::string::npos) {
      const Value shards = value_from_text(stem.substr(mark + 4));
      if (const auto* count = std::get_if<int64_t>(&shards); count != nullptr && *count > std::ssize(files))
        return fmt::format("only {} of {} safetensors files are here", files.size(), *count);
    }
  }
  return "";
}

}  // namespace

CheckpointHeaders read_checkpoint_headers(const fs::path& path) {
  std::error_code unknown;
  const std::set<fs::path> files = fs::is_directory(path, unknown) ? checkpoint_files(path) : std::set{path};
  CheckpointHeaders headers = {{}, why_unavailable(files), {}};
  if (!headers.unavailable.empty()) return headers;
  for (const fs::path& file : files) {
    if (!add_headers(file, headers.tensors) && headers.notes.empty())
      headers.notes.push_back(file.filename().string() +
                              " is shorter than its header says; tuning needs only the header");
  }
  return headers;
}

}  // namespace gs
