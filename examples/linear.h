// One product of an engine: a checkpoint's modules, joined along N, in whatever format they are stored.
#pragma once

#include <algorithm>
#include <gemmsmith/gemmsmith.hpp>
#include <optional>

#include "checkpoint.h"
#include "platform.h"

namespace gm = gemmsmith;

// The tensors of modules that share their input.
class JoinedModules {
 public:
  JoinedModules(const Checkpoint& checkpoint, std::vector<std::string> modules)
      : checkpoint_(checkpoint), modules_(std::move(modules)) {}

  const nlohmann::json& quantization() const { return checkpoint_.quantization(); }
  bool has(const std::string& name) const { return checkpoint_.has(modules_.front() + "." + name); }
  const Tensor& first(const std::string& name) const { return tensor(modules_.front(), name); }
  std::string values_name() const {
    return has("qweight") ? "qweight" : has("weight_packed") ? "weight_packed" : "weight";
  }
  std::string scales_name() const {
    return has("scales") ? "scales" : has("weight_scale") ? "weight_scale" : "weight_scale_inv";
  }

  int64_t n() const {
    int64_t total = 0;
    for (const std::string& module : modules_) total += rows_of(module);
    return total;
  }

  // GPTQ and AWQ store the transpose, so their tensors join row by row.
  std::vector<char> bytes(const std::string& name) const {
    const int64_t rows = has("qweight") && name != "bias" ? first(name).shape.at(0) : 1;
    std::vector<char> joined;
    for (int64_t row = 0; row < rows; ++row) {
      for (const std::string& module : modules_) {
        const std::vector<char>& part = tensor(module, name).bytes;
        const int64_t row_bytes = std::ssize(part) / rows;
        joined.insert(joined.end(), part.begin() + row * row_bytes, part.begin() + (row + 1) * row_bytes);
      }
    }
    return joined;
  }

  // With `per_row`, a module's one scale is repeated for each of its rows.
  std::vector<float> floats(const std::string& name, bool per_row) const {
    std::vector<float> joined;
    for (const std::string& module : modules_) {
      std::vector<float> part = tensor(module, name).floats();
      if (per_row) part.resize(rows_of(module), part.at(0));
      joined.insert(joined.end(), part.begin(), part.end());
    }
    return joined;
  }

 private:
  const Tensor& tensor(const std::string& module, const std::string& name) const {
    return checkpoint_.at(module + "." + name);
  }

  int64_t rows_of(const std::string& module) const {
    if (has("qweight")) return tensor(module, "scales").shape.at(1);
    return tensor(module, values_name()).shape.at(0);
  }

  const Checkpoint& checkpoint_;
  std::vector<std::string> modules_;
};

inline gm::Format stored_format(const JoinedModules& modules, int64_t k) {
  const std::string& dtype = modules.first(modules.values_name()).dtype;
  if (dtype == "BF16" || dtype == "F16") return dtype == "BF16" ? gm::Format::bf16 : gm::Format::fp16;
  if (dtype != "I32" && dtype != "U8" && dtype != "F8_E4M3")
    throw std::runtime_error("this example reads no " + dtype + " weights");
  const Tensor& scales = modules.first(modules.scales_name());
  if (dtype == "I32" && std::ssize(modules.bytes(modules.values_name())) != modules.n() * k / 2)
    throw std::runtime_error("this example reads packed integers of 4 bits only");
  if (dtype == "I32") return gm::Format::int4;
  if (dtype == "U8") return scales.dtype == "F8_E4M3" ? gm::Format::nvfp4 : gm::Format::mxfp4;
  return k > 128 && scales.shape.size() == 2 && scales.shape[1] > 1 ? gm::Format::fp8_block : gm::Format::fp8_row;
}

inline gm::PackSource pack_source(const JoinedModules& modules) {
  if (!modules.has("qweight"))
    return modules.has("weight_shape") ? gm::PackSource::compressed_tensors : gm::PackSource::plain;
  if (modules.quantization().value("quant_method", "") == "awq") return gm::PackSource::awq;
  return modules.quantization().value("checkpoint_format", "") == "gptq_v2" ? gm::PackSource::gptq_v2
                                                                            : gm::PackSource::gptq;
}

// Completes a problem that has its K, its epilogue and its output. Asking formats_for is what makes it the problem
// that `gemmsmith tune` has tuned.
inline gm::Gemm problem_for(const JoinedModules& modules, gm::Gemm problem, gm::Format dtype) {
  const gm::ProblemFormats formats = gm::formats_for({.weights = stored_format(modules, problem.k), .dtype = dtype});
  problem.n = modules.n();
  problem.weights = formats.weights;
  problem.activations = formats.activations;
  problem.constant_weights = true;
  if (modules.has("bias")) problem.bias = gm::Bias::channel;
  if (problem.weights == gm::Format::int4 && modules.first(modules.scales_name()).dtype == "F16")
    problem.scale_format = gm::Format::fp16;
  if (pack_source(modules) == gm::PackSource::compressed_tensors && problem.weights == gm::Format::int4) {
    const int64_t groups = modules.first("weight_scale").shape.at(1);
    problem.group_size = groups == 1 ? -1 : problem.k / groups;
    problem.zero_points = modules.has("weight_zero_point");
  } else if (problem.weights == gm::Format::int4) {
    problem.group_size = modules.quantization().at("group_size");
    problem.zero_points = pack_source(modules) == gm::PackSource::awq || !modules.quantization().value("sym", true);
  }
  return problem;
}

// A product's activations: values, or codes with their scales.
struct Input {
  int64_t m = 0;
  const void* x = nullptr;
  const void* scales = nullptr;
  int64_t stride = 0;
};

// Enough for a scale per token or per block.
inline void* new_code_scales(Platform& platform, int64_t m, int64_t k) {
  return platform.allocate(m * (k / 128 + 1) * sizeof(float));
}

class Linear {
 public:
  // Everything that allocates, loads or waits happens here. Layers of one shape share what the runner prepares.
  Linear(const gm::Runner& runner, Platform& platform, const JoinedModules& modules, const gm::Gemm& given,
         gm::Format dtype)
      : problem_(problem_for(modules, given, dtype)), op_(runner.prepare(problem_)) {
    arguments_.weights = platform.upload(modules.bytes(modules.values_name()));
    if (modules.has("bias")) arguments_.bias = platform.upload(modules.bytes("bias"));
    if (problem_.weights == gm::Format::fp8_row || problem_.weights == gm::Format::fp8_block) {
      arguments_.weight_scales =
          platform.upload(modules.floats(modules.scales_name(), problem_.weights == gm::Format::fp8_row));
    } else if (problem_.weights != dtype) {
      pack(platform, modules);
    }
    if (problem_.activations == dtype) return;
    quantize_ = runner.prepare(
        gm::Quantize{.k = problem_.k, .input = dtype, .output = problem_.activations, .max_m = problem_.max_m});
    codes_ = platform.allocate(problem_.max_m * problem_.k);
    code_scales_ = new_code_scales(platform, problem_.max_m, problem_.k);
  }

  const gm::GemmOp& op() const { return op_; }
  int64_t n() const { return problem_.n; }
  gm::Format activations() const { return problem_.activations; }
  size_t workspace_bytes() const {
    return std::max(op_.workspace_bytes(), quantize_ ? quantize_->workspace_bytes() : 0);
  }

  // These two only launch, so a graph can capture them.
  void multiply(const Input& input, void* out, gm::Workspace workspace, gm::Stream stream) const {
    gm::GemmArgs arguments = arguments_;
    arguments.m = input.m;
    arguments.x = input.x;
    arguments.x_scales = input.scales;
    arguments.x_stride = input.stride;
    arguments.out = out;
    op_.run(arguments, workspace, stream);
  }

  // For 16-bit values, which it quantises if need be.
  void run(int64_t m, const void* x, int64_t x_stride, void* out, gm::Workspace workspace, gm::Stream stream) const {
    if (!quantize_) return multiply({.m = m, .x = x, .stride = x_stride}, out, workspace, stream);
    quantize_->run({.m = m, .x = x, .out = codes_, .scales = code_scales_, .x_stride = x_stride}, workspace, stream);
    multiply({.m = m, .x = codes_, .scales = code_scales_}, out, workspace, stream);
  }

 private:
  void pack(Platform& platform, const JoinedModules& modules) {
    const auto upload = [&](const std::string& name) {
      return modules.has(name) ? platform.upload(modules.bytes(name)) : nullptr;
    };
    if (modules.has("weight_g_idx") || modules.quantization().value("desc_act", false))
      throw std::runtime_error("this example reads no act-order weights");
    void* packed = platform.allocate(op_.packed_bytes());
    op_.pack({.codes = arguments_.weights,
              .scales = upload(modules.scales_name()),
              .zeros = upload(modules.has("qzeros") ? "qzeros" : "weight_zero_point"),
              .source = problem_.weights == gm::Format::int4 ? pack_source(modules) : gm::PackSource::plain},
             packed, platform.stream());
    arguments_.weights = packed;

    // NVFP4's global scale, of which compressed-tensors stores the reciprocal.
    const bool is_reciprocal = modules.has("weight_global_scale");
    if (!is_reciprocal && !modules.has("weight_scale_2")) return;
    std::vector<float> factors = modules.floats(is_reciprocal ? "weight_global_scale" : "weight_scale_2", true);
    for (float& factor : factors) factor = is_reciprocal ? 1 / factor : factor;
    arguments_.channel_scales = static_cast<const float*>(platform.upload(factors));
  }

  gm::Gemm problem_;
  gm::GemmOp op_;
  gm::GemmArgs arguments_;
  std::optional<gm::QuantizeOp> quantize_;
  void* codes_ = nullptr;
  void* code_scales_ = nullptr;
};
