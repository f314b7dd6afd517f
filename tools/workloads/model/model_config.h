#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/workloads/family/catalog.h"
#include "tools/workloads/family/scope.h"
#include "tools/workloads/model/quantization.h"

namespace gs {

// What a config.json and the files beside it say of the model as a whole. Everything throws bad input.
class ModelConfig {
 public:
  // `document` outlives it. `path` is its file, which need not exist.
  ModelConfig(const Json& document, std::filesystem::path path);

  const Json& document() const { return document_; }

  // The folder's name, or the repository's where the folder is a snapshot in the hub's cache.
  std::string name() const;

  ModelIdentity identity() const;

  // Looks names up in the language model's part first. It knows "has_head".
  Scope scope() const;

  // bf16 or fp16, as engines serve it; empty if the config does not say.
  std::string dtype(std::vector<std::string>& notes) const;

  Quantization quantization(bool tied_lm_head, std::vector<std::string>& notes) const;

 private:
  Json side_file(const char* name, std::vector<std::string>& notes) const;

  const Json& document_;
  std::filesystem::path path_;
  const Json* text_json_;
  Settings config_;
  Settings text_;
};

}  // namespace gs
