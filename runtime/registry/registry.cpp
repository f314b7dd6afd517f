#include "runtime/registry/registry.h"

#include <zstd.h>

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/base/json.h"

namespace gs {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kRegistryMagic = "GSMITHRG";
constexpr uint32_t kRegistryVersion = 1;
constexpr size_t kRegistryVersionAt = 8;
constexpr size_t kRegistryHashAt = 12;
constexpr size_t kRegistryLengthAt = 44;
constexpr size_t kRegistryIndexLengthAt = 52;
constexpr size_t kRegistryHeaderBytes = 60;
constexpr uint64_t kMaxFrameContentBytes = 64 * kMebibyte;

template <class Integer>
std::string integer_bytes(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class Integer>
Integer integer_at(std::string_view bytes, size_t offset) {
  Integer value = 0;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string compress_frame(std::string_view content) {
  constexpr int kLevel = 9;
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  const size_t length = ZSTD_compress(frame.data(), frame.size(), content.data(), content.size(), kLevel);
  if (ZSTD_isError(length) != 0) fail(ErrorKind::kSystem, "cannot compress: {}", ZSTD_getErrorName(length));
  frame.resize(length);
  return frame;
}

std::string decompress_frame(std::string_view frame, std::string_view source) {
  const uint64_t length = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (length <= kMaxFrameContentBytes) {
    std::string content(length, '\0');
    if (ZSTD_decompress(content.data(), content.size(), frame.data(), frame.size()) == length) return content;
  }
  bad_input("{} is damaged: a part of it cannot be decompressed", source);
}

void check_registry_header(std::string_view bytes, std::string_view source) {
  constexpr std::string_view kRemedy = "copy it again, or rebuild it with gemmsmith-gen";
  if (bytes.empty()) bad_input("{} is empty, so it is no registry; {}", source, kRemedy);
  if (!starts_like_registry(bytes)) bad_input("{} is not a registry; gemmsmith-gen makes one from a config", source);
  if (bytes.size() < kRegistryHeaderBytes)
    bad_input("{} is truncated: it has only {} bytes; {}", source, bytes.size(), kRemedy);
  if (const auto version = integer_at<uint32_t>(bytes, kRegistryVersionAt); version != kRegistryVersion) {
    bad_input("{} has registry format {}, and this release reads format {}; rebuild it with gemmsmith-gen", source,
              version, kRegistryVersion);
  }
  if (const auto length = integer_at<uint64_t>(bytes, kRegistryLengthAt); bytes.size() < length)
    bad_input("{} is truncated: it has {} of its {} bytes; {}", source, bytes.size(), length, kRemedy);
  if (content_hash(bytes.substr(kRegistryLengthAt)) !=
      bytes.substr(kRegistryHashAt, kRegistryLengthAt - kRegistryHashAt))
    bad_input("{} was altered or damaged: its contents do not match their hash; {}", source, kRemedy);
}

Json index_row(const Kernel& kernel, size_t frame_bytes, size_t ptx_frame_bytes) {
  Json variants = Json::array();
  for (const KernelVariant& variant : kernel.variants)
    variants.push_back(Json::array({variant.name, json_from_fields(variant.launch_knobs)}));
  Fields properties = {{"name", kernel.name},
                       {"family", kernel.family},
                       {"arch", kernel.arch},
                       {"hash", kernel.hash},
                       {"argument_version", kernel.argument_version},
                       {"threads", kernel.threads},
                       {"registers", kernel.registers},
                       {"static_shared_bytes", kernel.static_shared_bytes},
                       {"waits_for_predecessor", kernel.supports_pdl},
                       {"frame_bytes", static_cast<int64_t>(frame_bytes)}};
  if (ptx_frame_bytes > 0) {
    properties.set("ptx_hash", kernel.ptx_hash);
    properties.set("ptx_frame_bytes", static_cast<int64_t>(ptx_frame_bytes));
  }
  return {{"cubin", json_from_fields(properties)}, {"knobs", json_from_fields(kernel.knobs)}, {"variants", variants}};
}

int bounded_property(const Fields& properties, std::string_view name, int min, int max) {
  const int64_t value = properties.integer(name);
  if (value < min || value > max) bad_input("\"{}\" is {}, but must be from {} to {}", name, value, min, max);
  return static_cast<int>(value);
}

Kernel kernel_from_index(const Json& row, const Fields& properties) {
  Kernel kernel{.name = properties.text("name"),
                .family = properties.text("family"),
                .arch = properties.text("arch"),
                .knobs = fields_from_json(row.at("knobs")),
                .variants = {},
                .hash = properties.text("hash"),
                .ptx_hash = properties.has("ptx_hash") ? properties.text("ptx_hash") : "",
                .argument_version = bounded_property(properties, "argument_version", 0, 1 << 20),
                .threads = bounded_property(properties, "threads", 1, 1024),
                .registers = bounded_property(properties, "registers", 1, 255),
                .static_shared_bytes = bounded_property(properties, "static_shared_bytes", 0, 1 << 20),
                .supports_pdl = properties.flag("waits_for_predecessor")};
  for (const Json& variant : row.at("variants"))
    kernel.variants.push_back({variant.at(0).get<std::string>(), fields_from_json(variant.at(1))});
  if (kernel.variants.empty()) bad_input("{} has no variant", kernel.name);
  return kernel;
}

}  // namespace

std::string encode_registry(std::span<const CompiledKernel> kernels, std::string_view compiler) {
  Json index = {{"generator", "gemmsmith " GEMMSMITH_VERSION}, {"compiler", compiler}, {"kernels", Json::array()}};
  std::string frames;
  std::string ptx_frames;
  for (const auto& [kernel, cubin, ptx] : kernels) {
    const std::string frame = compress_frame(cubin);
    const std::string ptx_frame = ptx.empty() ? "" : compress_frame(ptx);
    index["kernels"].push_back(index_row(kernel, frame.size(), ptx_frame.size()));
    frames += frame;
    ptx_frames += ptx_frame;
  }
  return seal_registry(json_text(index), frames + ptx_frames);
}

std::string seal_registry(std::string_view index_json, std::string_view frames) {
  const std::string index = compress_frame(index_json);
  std::string hashed = integer_bytes<uint64_t>(kRegistryHeaderBytes + index.size() + frames.size());
  hashed.append(integer_bytes<uint64_t>(index.size())).append(index).append(frames);
  return std::string(kRegistryMagic) + integer_bytes(kRegistryVersion) + content_hash(hashed) + hashed;
}

bool starts_like_registry(std::string_view bytes) {
  return !bytes.empty() && kRegistryMagic.starts_with(bytes.substr(0, kRegistryMagic.size()));
}

Registry::Registry(std::string_view bytes, std::string source) : source_(std::move(source)) {
  check_registry_header(bytes, source_);
  const std::string_view body = bytes.substr(kRegistryHeaderBytes);
  const std::string_view index = body.substr(0, integer_at<uint64_t>(bytes, kRegistryIndexLengthAt));
  const std::string index_json = decompress_frame(index, source_);
  try {
    read_index(index_json, body.substr(index.size()));
  } catch (const Error& error) {
    bad_input("{} has a damaged index: {}", source_, error.what());
  } catch (const Json::exception& error) {
    bad_input("{} has a damaged index: {}", source_, error.what());
  }
}

Registry Registry::read(const std::filesystem::path& path) {
  auto file = std::make_shared<const std::string>(read_file(path, kMaxRegistryBytes));
  Registry registry(*file, path.string());
  registry.file_ = std::move(file);
  return registry;
}

void Registry::read_index(std::string_view index_json, std::string_view frames) {
  const Json index = parse_json(index_json, "it");
  const auto take_frame = [&](int64_t bytes, const Kernel& kernel) {
    if (static_cast<size_t>(bytes) > frames.size()) bad_input("the cubin of {} lies outside the file", kernel.name);
    const std::string_view frame = frames.substr(0, bytes);
    frames.remove_prefix(frame.size());
    return frame;
  };
  std::vector<int64_t> ptx_frame_bytes;
  for (const Json& row : index.at("kernels")) {
    const Fields properties = fields_from_json(row.at("cubin"));
    kernels_.push_back(kernel_from_index(row, properties));
    frames_.push_back(take_frame(properties.integer("frame_bytes"), kernels_.back()));
    ptx_frame_bytes.push_back(properties.has("ptx_hash") ? properties.integer("ptx_frame_bytes") : 0);
  }
  for (size_t i = 0; i < kernels_.size(); ++i) ptx_frames_.push_back(take_frame(ptx_frame_bytes[i], kernels_[i]));
}

std::vector<std::byte> Registry::ptx(size_t index) const {
  const std::string content = decompress_frame(ptx_frames_.at(index), source_);
  if (content_hash(content) != kernels_[index].ptx_hash || !content.ends_with('\0'))
    bad_input("{} is damaged: the PTX of {} is not the one that was compiled", source_, kernels_[index].name);
  const auto bytes = std::as_bytes(std::span(content));
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> Registry::cubin(size_t index) const {
  const std::string content = decompress_frame(frames_.at(index), source_);
  if (content_hash(content) != kernels_[index].hash || !content.starts_with("\177ELF"))
    bad_input("{} is damaged: the cubin of {} is not the one that was compiled", source_, kernels_[index].name);
  const auto bytes = std::as_bytes(std::span(content));
  return {bytes.begin(), bytes.end()};
}

}  // namespace gs
