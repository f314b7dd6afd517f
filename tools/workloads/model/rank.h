#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/model/quantization.h"
#include "tools/workloads/source.h"

namespace gs {

using Layers = std::vector<int64_t>;

// Which side of a weight is divided between the ranks.
enum class SplitSide { kNone, kN, kK };

// One product of the engine: modules that share their input, joined along N. Sizes are this rank's.
struct Linear {
  struct Part {
    std::string module;  // within its layer: "self_attn.q_proj"
    int64_t n;
  };

  std::string name;
  std::vector<Part> parts;
  int64_t k;
  SplitSide split = SplitSide::kNone;
  bool bias = false;
  bool quantisable = true;  // routers and gates never are, whatever a checkpoint's lists omit
  Fields epilogue = {};     // if the parts can be joined
};

// A layer's routed experts. Sizes are the whole model's.
struct RoutedExperts {
  std::vector<std::string> modules;  // those of one expert
  int64_t experts;
  int64_t top_k;
  int64_t hidden;
  int64_t intermediate;
  bool pads_to_blocks = false;  // ranks get whole blocks of scales, and the last one fewer
  Fields epilogue = {};
};

// Collects the problems of one rank, counting the layers in which each occurs.
class RankProblems {
 public:
  // `prefixes` are what the checkpoint may put before a layer's number. `dtype` is bf16 or fp16.
  RankProblems(const Quantization& quantization, Deployment deployment, std::string dtype,
               std::vector<std::string> prefixes)
      : quantization_(quantization),
        deployment_(deployment),
        dtype_(std::move(dtype)),
        prefixes_(std::move(prefixes)) {}

  int64_t tp() const { return deployment_.tp; }
  bool fuses_activation() const { return deployment_.fuses_activation; }

  // One rank's part of `total`. Throws bad input, with `what` they are, unless it is whole.
  int64_t share(int64_t total, std::string_view what) const;

  void add(const Linear& linear, const Layers& layers);
  void add(const RoutedExperts& experts, const Layers& layers);
  void add_lm_head(int64_t vocabulary, int64_t hidden);

  std::vector<WorkItem> take();

 private:
  ModulePrecision precision_of(std::string_view module, int64_t layer, ModuleRole role) const;
  void add_product(std::string name, const Linear& linear, int64_t n, const ModulePrecision& precision,
                   const Fields& epilogue = {});
  void set_precision(Fields& fields, const ModulePrecision& precision) const;
  void check_blocks(std::string_view name, std::string_view side, int64_t size, int64_t block) const;
  void count(std::string name, Fields fields);

  const Quantization& quantization_;
  Deployment deployment_;
  std::string dtype_;
  std::vector<std::string> prefixes_;
  std::vector<WorkItem> items_;
  bool has_experts_ = false;
};

}  // namespace gs
