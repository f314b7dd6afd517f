#include "runtime/verify/operand_data.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "kernels/args/products.h"

namespace gs::verify {
namespace {

double nearest_power_of_two(double value) { return std::exp2(std::round(std::log2(value))); }

std::vector<double> multiplied(std::vector<double> values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

std::vector<double> with_both_signs(const std::vector<double>& magnitudes) {
  std::vector<double> values;
  for (const double magnitude : magnitudes) values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

std::vector<double> every_code_of(Number number) {
  std::vector<double> values;
  for (uint32_t code = 0; code < 16; ++code) values.push_back(decode(number, code));
  return values;
}

// A distribution of unscaled values, and its root mean square.
struct RawValues {
  Distribution distribution;
  double magnitude;
};

// Exact values are never zero, and mostly the smallest, so that a lost term shows after narrowing to 16 bits.
RawValues exact_values(const OperandRequest& request) {
  const Number number = number_of(request.format);
  if (number == Number::kE2m1) return {choice_of(number, with_both_signs({0.5, 0.5, 0.5, 0.5, 1, 1, 1.5, 2})), 1};
  if (number == Number::kUint4) return {choice_of(number, {7, 9, 7, 9, 6, 10, 5, 11}), 2};
  const double unit = width_of(number) == 8 ? 1 : std::max(nearest_power_of_two(request.magnitude / 2), 0x1p-20);
  return {choice_of(number, multiplied(with_both_signs({1, 1, 1, 1, 1, 2, 2, 3}), unit)), 2 * unit};
}

RawValues random_values(const OperandRequest& request) {
  const Number number = number_of(request.format);
  if (number == Number::kE2m1) return {choice_of(number, every_code_of(number)), 3};
  if (number == Number::kUint4) return {choice_of(number, every_code_of(number)), request.zero_points ? 6.5 : 4.5};
  if (number == Number::kInt8) return {uniform(-128.5, 127.5), 74};
  const double deviation = number == Number::kE4m3 ? 128 : request.magnitude;
  return {bell(deviation), deviation};
}

// Scales near `typical`. With exact data some are zero, and one row in eight has far smaller ones: subnormal in E4M3
// and, for most K, in FP16. A row's scales stay close together, which keeps its sums exact.
Distribution block_scales_near(Number number, FixtureKind kind, double typical) {
  if (kind != FixtureKind::kExact) return uniform(typical / 2, typical * (number == Number::kE8m0 ? 2.5 : 1.5));
  const double zero = number == Number::kE8m0 ? 1 : 0;
  const std::vector<double> steps = {0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1, 1, 1, 1, 1, 2, 2, 2, zero};
  return choice_of(number, multiplied(steps, nearest_power_of_two(typical)), 0x1p-8);
}

// For a tensor, a row or a block of 128.
void add_fp32_scales(Verifier& verifier, const OperandRequest& request, double typical, Operand& operand) {
  const int64_t blocks = ceil_div(request.k, 128);
  if (request.format != Format::kFp8Block) {
    const bool per_row = request.format != Format::kFp8;
    operand.scales = make_factors(verifier, request.kind, request.batch, per_row ? request.rows : 1, typical);
    operand.scales.row_stride = per_row ? 1 : 0;
    return;
  }
  operand.block_k = 128;
  operand.block_rows = request.is_weights ? 128 : 1;
  operand.scales =
      verifier.filled({.batch = request.batch,
                       .rows = request.is_weights ? ceil_div(request.rows, 128) : blocks,
                       .columns = request.is_weights ? blocks : request.rows,
                       .pad_rows = request.pad_scales},
                      request.kind == FixtureKind::kExact
                          ? choice_of(Number::kFp32, multiplied({0.5, 1, 2}, nearest_power_of_two(typical)))
                          : uniform(typical / 2, typical * 1.5));
  if (request.is_weights) return;
  std::swap(operand.scales.rows, operand.scales.columns);
  std::swap(operand.scales.row_stride, operand.scales.column_stride);
}

void add_group_scales(Verifier& verifier, const OperandRequest& request, double typical, OperandData& data) {
  const bool is_exact = request.kind == FixtureKind::kExact;
  Operand& operand = data.operand;
  Number number = number_of(request.scale_format);
  operand.block_k = request.group_size > 0 ? request.group_size : Operand::kWhole;
  if (request.format == Format::kMxfp4 || request.format == Format::kMxfp8) {
    number = Number::kE8m0;
    operand.block_k = 32;
  } else if (request.format == Format::kNvfp4) {
    number = Number::kE4m3;
    operand.block_k = 16;
    const double stored = is_exact ? 1 : 298;  // random scales reach the largest, 448
    data.global_scale = typical / stored;
    typical = stored;
  } else if (request.format == Format::kInt8Group) {
    number = Number::kFp32;
  } else {
    typical = std::max(typical, 0x1p-13);  // FP16 rounds smaller weights more coarsely than the tolerance allows for
  }
  ArrayShape shape = {.number = number,
                      .batch = request.batch,
                      .rows = request.rows,
                      .columns = ceil_div(request.k, operand.block_k),
                      .layout = request.scale_layout,
                      .pad_rows = request.pad_scales};
  operand.scales = verifier.filled(shape, block_scales_near(number, request.kind, typical));
  if (!request.zero_points) return;
  // Zero points share the scales' strides, which count elements.
  operand.zeros = operand.scales;
  operand.zeros.number = Number::kUint8;
  operand.zeros.data = verifier.take(bytes_of(operand.zeros));
  verifier.fill(operand.zeros, is_exact ? choice_of(Number::kUint8, {8, 7, 9, 8, 4, 12}) : uniform(0, 17));
}

}  // namespace

OperandData make_operand(Verifier& verifier, const OperandRequest& request) {
  const RawValues raw = request.kind == FixtureKind::kExact ? exact_values(request) : random_values(request);
  OperandData data;
  data.operand.values = verifier.filled({.number = number_of(request.format),
                                         .batch = request.batch,
                                         .rows = request.rows,
                                         .columns = request.k,
                                         .pad_rows = request.pad_values,
                                         .pad_parts = request.pad_values},
                                        raw.distribution);
  const double typical = request.magnitude / raw.magnitude;
  const Scaling scaling = traits_of(request.format).scaling;
  if (scaling == Scaling::kMicroBlock || scaling == Scaling::kGroup) {
    add_group_scales(verifier, request, typical, data);
  } else if (scaling != Scaling::kNone) {
    add_fp32_scales(verifier, request, typical, data.operand);
  }
  return data;
}

const int32_t* make_column_orders(Verifier& verifier, int64_t parts, int64_t k, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int32_t> orders(parts * k);
  for (auto first = orders.begin(); first != orders.end(); first += k) {
    std::iota(first, first + k, 0);
    std::shuffle(first, first + k, random);
  }
  return uploaded(verifier, orders);
}

Array make_factors(Verifier& verifier, FixtureKind kind, int64_t batch, int64_t count, double magnitude) {
  // A lone factor of 1 would hide a kernel that ignores it.
  const double power = nearest_power_of_two(magnitude);
  std::vector<double> powers = {power / 2, power, power * 2};
  if (batch * count == 1) std::erase(powers, 1.0);
  return verifier.filled({.batch = batch, .columns = count}, kind == FixtureKind::kExact
                                                                 ? choice_of(Number::kFp32, powers)
                                                                 : uniform(magnitude / 2, magnitude * 1.5));
}

Array make_terms(Verifier& verifier, FixtureKind kind, const ArrayShape& shape, double magnitude) {
  if (kind != FixtureKind::kExact) return verifier.filled(shape, bell(magnitude));
  const auto values = multiplied(with_both_signs({1, 2, 3, 4, 5, 6, 7, 8}), nearest_power_of_two(magnitude / 4));
  return verifier.filled(shape, choice_of(shape.number, values));
}

double sum_tolerance(int64_t k, Format weights, Format activations) {
  const auto terms = static_cast<double>(std::max<int64_t>(k, 1));
  // No partial sum exceeds the sum of |x||w|, which is at most sqrt(K) roots; nor, as signs are random, 8 roots.
  const double reach = std::min(std::sqrt(terms), 8.0);
  // A tensor core truncates the sum once per 16 terms, always towards zero; other roundings have random signs.
  double relative = 0x1p-23 * (terms / 8 + 8 * std::sqrt(terms));
  if (find_product(weights, activations)->instruction == Element::kE4m3)
    relative += 0x1p-12 * std::sqrt(std::min(terms, 128.0));
  if (weights == Format::kInt4) relative += activations == Format::kFp16 ? 0x1p-11 : 0x1p-8;
  return relative * reach;
}

}  // namespace gs::verify
