#include "runtime/ops/gemm/cublaslt/algorithm.h"

#include <fmt/core.h>

#include <bit>
#include <charconv>

namespace gs::cublaslt {
namespace {

struct AlgorithmAttribute {
  std::string_view label;
  cublasLtMatmulAlgoConfigAttributes_t id;
  size_t bytes;
};

static_assert(std::endian::native == std::endian::little, "16-bit attributes are kept in the low half of 32 bits");

constexpr std::string_view kNamePrefix = "cublaslt";
constexpr size_t kIdAttribute = 0;
constexpr size_t kReductionAttribute = 4;
constexpr std::array<AlgorithmAttribute, 9> kAlgorithmAttributes = {{
    {"_algo", CUBLASLT_ALGO_CONFIG_ID, 4},
    {"_tile", CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
    {"_stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
    {"_split", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
    {"_reduce", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
    {"_swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
    {"_custom", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
    {"_inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
    {"_cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2},
}};

}  // namespace

AlgorithmName AlgorithmName::of(const Library& api, const cublasLtMatmulHeuristicResult_t& found) {
  AlgorithmName name;
  name.uses_workspace = found.workspaceSize > 0;
  for (size_t i = 0; i < kAlgorithmAttributes.size(); ++i) {
    size_t written = 0;
    api.check(api.cublasLtMatmulAlgoConfigGetAttribute(&found.algo, kAlgorithmAttributes[i].id, &name.attributes[i],
                                                       kAlgorithmAttributes[i].bytes, &written),
              "describing an algorithm");
  }
  return name;
}

std::optional<AlgorithmName> AlgorithmName::parse(std::string_view text) {
  AlgorithmName name;
  name.uses_workspace = text.ends_with("_workspace");
  for (size_t i = 0; i < kAlgorithmAttributes.size(); ++i) {
    const std::string_view label = kAlgorithmAttributes[i].label;
    if (const size_t at = text.find(label); at != std::string_view::npos) {
      std::from_chars(text.data() + at + label.size(), text.data() + text.size(), name.attributes[i]);
    }
  }
  return name.text() == text ? std::optional(name) : std::nullopt;
}

std::string AlgorithmName::text() const {
  std::string text(kNamePrefix);
  for (size_t i = 0; i < kAlgorithmAttributes.size(); ++i) {
    if (i == kIdAttribute || attributes[i] != 0)
      text += fmt::format("{}{}", kAlgorithmAttributes[i].label, attributes[i]);
  }
  return uses_workspace ? text + "_workspace" : text;
}

bool AlgorithmName::reduces_in_fp32() const {
  const uint32_t scheme = attributes[kReductionAttribute];
  return scheme == CUBLASLT_REDUCTION_SCHEME_NONE || scheme == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
}

cublasLtMatmulAlgo_t AlgorithmName::restore(const Session& session, cudaDataType_t input, cudaDataType_t output) const {
  const Library& api = session.api;
  const std::string_view doing = "restoring an algorithm";
  cublasLtMatmulAlgo_t algorithm = {};
  api.check(api.cublasLtMatmulAlgoInit(session.handle.get(), CUBLAS_COMPUTE_32F, CUDA_R_32F, input, input, output,
                                       output, static_cast<int>(attributes[kIdAttribute]), &algorithm),
            doing);
  for (size_t i = kIdAttribute + 1; i < kAlgorithmAttributes.size(); ++i) {
    api.check(api.cublasLtMatmulAlgoConfigSetAttribute(&algorithm, kAlgorithmAttributes[i].id, &attributes[i],
                                                       kAlgorithmAttributes[i].bytes),
              doing);
  }
  return algorithm;
}

}  // namespace gs::cublaslt
