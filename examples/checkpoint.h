// What an engine already has: a checkpoint's tensors in host memory.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

struct Tensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<char> bytes;

  // Of F32, BF16 or finite F16 values.
  std::vector<float> floats() const {
    const size_t width = dtype == "F32" ? 4 : 2;
    std::vector<float> values;
    for (size_t at = 0; at + width <= bytes.size(); at += width) {
      uint32_t bits = 0;
      std::memcpy(&bits, &bytes[at], width);
      if (dtype == "F16") {
        values.push_back(std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112F);
      } else {
        values.push_back(std::bit_cast<float>(dtype == "BF16" ? bits << 16 : bits));
      }
    }
    return values;
  }
};

class Checkpoint {
 public:
  // A folder with config.json and safetensors files.
  explicit Checkpoint(const std::filesystem::path& folder) {
    std::ifstream config(folder / "config.json");
    if (!config) throw std::runtime_error((folder / "config.json").string() + " cannot be read");
    nlohmann::json settings = nlohmann::json::parse(config);
    if (settings["quantization_config"].is_object()) quantization_ = settings["quantization_config"];
    norm_epsilon_ = settings.value("rms_norm_eps", norm_epsilon_);
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() == ".safetensors") read_safetensors(entry.path());
    }
  }

  // A small random model in BF16, with an NVFP4 head.
  Checkpoint() {
    constexpr int64_t kHidden = 512;
    constexpr int64_t kKeys = 128;
    constexpr int64_t kIntermediate = 1024;
    constexpr int64_t kVocabulary = 4096;
    constexpr int kLayers = 4;
    std::mt19937 random(1);
    const auto add_matrix = [&](const std::string& module, int64_t n, int64_t k, float bound) {
      Tensor& tensor = tensors_[module + ".weight"] = {"BF16", {n, k}, {}};
      for (int64_t i = 0; i < n * k; ++i) {
        const auto bits = std::bit_cast<uint32_t>((static_cast<float>(random() % 2001) / 1000 - 1) * bound);
        tensor.bytes.insert(tensor.bytes.end(), {static_cast<char>(bits >> 16), static_cast<char>(bits >> 24)});
      }
    };
    const auto add_bytes = [&](const std::string& name, const char* dtype, int64_t columns, int least, int most) {
      Tensor& tensor = tensors_[name] = {dtype, {kVocabulary, columns}, std::vector<char>(kVocabulary * columns)};
      for (char& byte : tensor.bytes) byte = static_cast<char>(least + random() % (most - least + 1));
    };
    add_matrix("model.embed_tokens", kVocabulary, kHidden, 1);
    for (int layer = 0; layer < kLayers; ++layer) {
      const auto add_linear = [&](const char* name, int64_t n, int64_t k) {
        add_matrix("model.layers." + std::to_string(layer) + "." + name, n, k, 1 / std::sqrt(static_cast<float>(k)));
      };
      for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add_linear(name, kHidden, kHidden);
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add_linear(name, kKeys, kHidden);
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add_linear(name, kIntermediate, kHidden);
      add_linear("mlp.down_proj", kHidden, kIntermediate);
    }
    // NVFP4 is two codes to a byte, and an E4M3 scale for each 16 of them: here from 0.5 to 1.
    add_bytes("lm_head.weight", "U8", kHidden / 2, 0, 255);
    add_bytes("lm_head.weight_scale", "F8_E4M3", kHidden / 16, 0x30, 0x38);
  }

  const nlohmann::json& quantization() const { return quantization_; }
  float norm_epsilon() const { return norm_epsilon_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }

  bool has_module(const std::string& module) const {
    const auto next = tensors_.lower_bound(module + ".");
    return next != tensors_.end() && next->first.starts_with(module + ".");
  }

  const Tensor& at(const std::string& name) const {
    if (!has(name))
      throw std::runtime_error("the checkpoint has no tensor " + name + "; this example runs Llama's layers");
    return tensors_.at(name);
  }

 private:
  void read_safetensors(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    const uint64_t file_bytes = std::filesystem::file_size(path);
    const auto read = [&](uint64_t start, uint64_t end) {
      if (start > end || end > file_bytes) throw std::runtime_error(path.string() + " is damaged");
      std::vector<char> bytes(end - start);
      file.seekg(static_cast<std::streamoff>(start)).read(bytes.data(), std::ssize(bytes));
      return bytes;
    };
    uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, read(0, 8).data(), 8);
    const uint64_t data = 8 + header_bytes;
    const nlohmann::json header = nlohmann::json::parse(read(8, data));
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const std::vector<uint64_t> span = entry.at("data_offsets");
      tensors_[name] = {entry.at("dtype"), entry.at("shape"), read(data + span.at(0), data + span.at(1))};
    }
  }

  nlohmann::json quantization_ = nlohmann::json::object();
  float norm_epsilon_ = 1e-6F;
  std::map<std::string, Tensor> tensors_;
};
