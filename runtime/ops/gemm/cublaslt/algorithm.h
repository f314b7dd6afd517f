#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/ops/gemm/cublaslt/library.h"

namespace gs::cublaslt {

// An algorithm by its attributes, which mean the same in any process, unlike its place among the heuristic's answers.
struct AlgorithmName {
  std::array<uint32_t, 9> attributes = {};
  bool uses_workspace = false;

  static AlgorithmName of(const Library& api, const cublasLtMatmulHeuristicResult_t& found);
  static std::optional<AlgorithmName> parse(std::string_view text);

  // Such as "cublaslt_algo66_tile23_stages35_split1_cluster3_workspace"; attributes at 0 are left out.
  std::string text() const;

  // Split-K may otherwise keep partial sums in the output's format.
  bool reduces_in_fp32() const;

  cublasLtMatmulAlgo_t restore(const Session& session, cudaDataType_t input, cudaDataType_t output) const;

  bool operator==(const AlgorithmName&) const = default;
};

}  // namespace gs::cublaslt
