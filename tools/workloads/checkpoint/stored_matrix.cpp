#include "tools/workloads/checkpoint/stored_matrix.h"

#include <algorithm>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

const TensorHeader* first_tensor(const ModuleTensors& tensors, std::string_view names) {
  for (const std::string_view name : split_at(names, ' ')) {
    if (const auto found = tensors.find(std::string(name)); found != tensors.end()) return found->second;
  }
  return nullptr;
}

int64_t declared_bits(const ModulePrecision& declared) {
  const Value bits = declared.weights.starts_with("int") ? value_from_text(declared.weights.substr(3)) : Value();
  const auto* whole = std::get_if<int64_t>(&bits);
  return whole != nullptr && *whole >= 1 && *whole <= 8 ? *whole : 4;
}

int64_t group_size_of(const MatrixSize& size, const TensorHeader& scales) {
  const int64_t groups = scales.elements / (size.batch * size.n);
  return groups <= 1 ? -1 : ceil_div(size.k, groups);
}

std::string fp8_scaling(const MatrixSize& size, const TensorHeader* scales) {
  if (scales == nullptr) return "fp8";
  const int64_t count = scales->elements / size.batch;
  const bool is_grid = std::ssize(scales->shape) >= (size.batch > 1 ? 3 : 2);
  if (is_grid && count == ceil_div(size.n, 128) * ceil_div(size.k, 128)) return "fp8_block";
  if (count * 32 == size.n * size.k && scales->dtype != "F32") return "mxfp8";
  // A stack may be transposed, and a fused layer may have a scale for each part.
  if (count == size.n || (size.batch > 1 && count == size.k)) return "fp8_row";
  return count <= 4 ? "fp8" : "fp8_other_blocks";
}

// GPTQ packs along K and AWQ along N. Both store the transpose.
void read_qweight(StoredMatrix& matrix, const ModuleTensors& tensors, const ModulePrecision& declared) {
  const TensorHeader* scales = first_tensor(tensors, "scales");
  const TensorHeader* zeros = first_tensor(tensors, "qzeros");
  if (scales == nullptr || scales->shape.empty()) {
    matrix.precision = {"integers_without_scales"};
    return;
  }
  const int64_t rows = matrix.size.n;
  const int64_t n = scales->shape.back();
  const bool is_awq = matrix.size.k != n;
  const int64_t bits = zeros == nullptr || zeros->elements * 32 < scales->elements
                           ? declared_bits(declared)
                           : zeros->elements * 32 / scales->elements;
  matrix.size = {n, is_awq ? rows : std::max<int64_t>(1, rows * 32 / bits), matrix.size.batch};
  matrix.precision = {.weights = fmt::format("int{}", bits),
                      .group_size = group_size_of(matrix.size, *scales),
                      .zero_points = declared.weights.empty() ? is_awq : declared.zero_points,
                      .states_group_size = true};
  // The last group may be a short one.
  if (declared.group_size > 0 &&
      ceil_div(matrix.size.k, declared.group_size) * n * matrix.size.batch == scales->elements)
    matrix.precision.group_size = declared.group_size;
}

// Two FP4 codes to a byte, ModelOpt's two INT4 rows to a byte, or INT8.
void read_bytes(StoredMatrix& matrix, const TensorHeader& values, const TensorHeader& scales) {
  const int64_t codes = values.dtype == "F4" ? values.elements : 2 * values.elements;
  const bool is_nvfp4 = scales.dtype == "F8_E4M3" && scales.elements * 16 == codes;
  if (is_nvfp4 || (lists_word("U8 F8_E8M0", scales.dtype) && scales.elements * 32 == codes)) {
    matrix.size.k *= codes / values.elements;
    matrix.precision = {is_nvfp4 ? "nvfp4" : "mxfp4"};
    return;
  }
  if (values.dtype == "U8") matrix.size.n *= 2;
  matrix.precision = {.weights = values.dtype == "U8" ? "int4" : "int8",
                      .group_size = group_size_of(matrix.size, scales)};
}

}  // namespace

std::optional<StoredMatrix> stored_matrix(const ModuleTensors& tensors, const ModulePrecision& declared) {
  const TensorHeader* values = first_tensor(tensors, "weight weight_packed qweight blocks");
  if (values == nullptr) return std::nullopt;
  std::vector<int64_t> shape = values->shape;
  if (tensors.contains("blocks") && shape.size() == 4) shape = {shape[0], shape[1], shape[2] * shape[3]};
  if (shape.size() != 2 && shape.size() != 3) return std::nullopt;
  StoredMatrix matrix = {{shape[shape.size() - 2], shape.back(), shape.size() == 3 ? shape.front() : 1},
                         tensors.contains("bias")};

  const std::string& dtype = values->dtype;
  const TensorHeader* scales = first_tensor(tensors, "weight_scale weight_scale_inv scale scale_inv scales SCB");
  // bitsandbytes may keep its codes as one column of floats.
  if (lists_word("BF16 F16 F32 F64", dtype) && (matrix.size.k > 1 || declared.weights != "bitsandbytes")) {
    // GPT-2's Conv1D stores the transpose, which its bias shows.
    if (matrix.bias && shape.size() == 2 && tensors.at("bias")->elements == matrix.size.k)
      std::swap(matrix.size.n, matrix.size.k);
    return matrix;
  }
  if (tensors.contains("qweight")) {
    read_qweight(matrix, tensors, declared);
  } else if (dtype.starts_with("F8_E4M3")) {
    matrix.precision = {fp8_scaling(matrix.size, scales)};
    if (matrix.precision.weights == "fp8_other_blocks" && declared.weights.starts_with("fp8_block"))
      matrix.precision = declared;
  } else if (scales != nullptr && dtype == "I32") {
    matrix.size.k = matrix.size.k * 32 / declared_bits(declared);
    matrix.precision = {.weights = fmt::format("int{}", declared_bits(declared)),
                        .group_size = group_size_of(matrix.size, *scales),
                        .zero_points = tensors.contains("weight_zero_point")};
  } else if (scales != nullptr && lists_word("U8 I8 F4", dtype)) {
    read_bytes(matrix, *values, *scales);
  } else if (lists_word("I32 I64 BOOL", dtype) && tensors.size() == 1) {
    return std::nullopt;  // a table of indices, or a mask
  } else {
    matrix.precision = {declared.weights.empty() ? ascii_lower(dtype) : declared.weights};
  }
  if (declared.weights.substr(0, 3) == matrix.precision.weights.substr(0, 3)) {
    matrix.precision.inputs = declared.inputs;
    matrix.precision.act_order = declared.act_order && matrix.precision.group_size > 0;
  }
  matrix.precision.has_fp16_scales = matrix.precision.weights == "int4" && scales != nullptr && scales->dtype == "F16";
  return matrix;
}

}  // namespace gs
