#include "runtime/verify/verifier.h"

#include <cstdlib>

#include "kernels/primitives/grid_stride.h"
#include "runtime/base/error.h"
#include "runtime/device/auxiliary.h"

namespace gs::verify {
namespace {

// A GPU allocation costs more than most small cases do, so small arrays share one.
constexpr int64_t kSharedAllocationBytes = int64_t{2} << 20;
constexpr int64_t kBlocksPerSm = 16;

}  // namespace

Distribution choice_of(Number number, const std::vector<double>& values, double rare_factor) {
  Distribution distribution = {};
  for (size_t i = 0; i < Distribution::kChoices; ++i) {
    distribution.codes[0][i] = encode(number, values[i % values.size()]);
    distribution.codes[1][i] = encode(number, values[i % values.size()] * rare_factor);
  }
  return distribution;
}

Distribution uniform(double low, double high) {
  return {Distribution::Shape::kUniform, static_cast<float>(low + high) / 2, static_cast<float>(high - low) / 2, {}};
}

Distribution bell(double deviation) { return {Distribution::Shape::kBell, 0, static_cast<float>(deviation), {}}; }

int64_t bytes_of(const Array& array) { return array.batch * array.batch_stride * width_of(array.number) / 8; }

Verifier::Verifier(Device& device, const FixtureRequest& request)
    : device_(device), unlimited_(device.description()), stream_(request.stream), seed_(request.seed) {
  unlimited_.limits = {.shared_bytes = unlimited_.shared_bytes_per_sm};
}

std::byte* Verifier::take(Size bytes, Use use) {
  const Size guarded = round_up(bytes, 256) + 2 * kGuardBytes;
  if (guarded.overflowed()) bad_input("the test data would take more than 2^63 bytes");
  static const bool inputs_are_bare = std::getenv("GEMMSMITH_BARE_INPUTS") != nullptr;
  if (inputs_are_bare && use == Use::kInput) {
    std::byte* bare = allocations_.emplace_back(device_.allocate(bytes.value())).get();
    device_.fill(bare, kPoison, bytes.value(), stream_);
    return bare;
  }
  const auto needed = static_cast<size_t>(guarded.value());
  std::span<std::byte> chunk = spare_;
  if (needed > chunk.size()) {
    const int64_t size = std::max(guarded.value(), unlimited_.is_host() ? 0 : kSharedAllocationBytes);
    chunk = {allocations_.emplace_back(device_.allocate(size)).get(), static_cast<size_t>(size)};
    device_.fill(chunk.data(), kPoison, size, stream_);
  }
  if (chunk.data() == spare_.data() || chunk.size() - needed > spare_.size()) spare_ = chunk.subspan(needed);
  return chunk.data() + kGuardBytes;
}

Array Verifier::array(const ArrayShape& shape, Use use) {
  const int bits = width_of(shape.number);
  const int64_t padding = 16 * 8 / bits;
  Size rows = shape.rows;
  Size row_stride = round_up(shape.columns, bits == 4 ? 2 : 1) + (shape.pad_rows ? padding : 0);
  if (shape.layout != ScaleLayout::kLinear) {
    rows = round_up(rows, shape.layout == ScaleLayout::k8x4 ? 8 : 128);
    row_stride = round_up(shape.columns, 4);
  }
  const Size batch_stride = rows * row_stride + (shape.pad_parts ? 3 * padding : 0);
  return {.data = take(ceil_div(batch_stride * shape.batch * bits, 8), use),
          .number = shape.number,
          .layout = shape.layout,
          .batch = shape.batch,
          .rows = shape.rows,
          .columns = shape.columns,
          .batch_stride = batch_stride.value(),
          .row_stride = row_stride.value(),
          .column_stride = 1};
}

Array Verifier::filled(const ArrayShape& shape, const Distribution& distribution) {
  const Array made = array(shape);
  fill(made, distribution);
  return made;
}

std::vector<const std::byte*> Verifier::copies(const void* original, int64_t bytes, int count) {
  std::vector<const std::byte*> all(std::max(count, 1), static_cast<const std::byte*>(original));
  if (count <= 1 || original == nullptr || bytes == 0) return all;
  const Size stride = round_up(bytes, 256);
  std::byte* next = allocations_.emplace_back(device_.allocate((stride * (count - 1)).value())).get();
  for (int copy = 1; copy < count; ++copy, next += stride.value()) {
    device_.copy(next, original, bytes, stream_);
    all[copy] = next;
  }
  return all;
}

int64_t Verifier::blocks_for(int64_t threads) { return ceil_div(threads, kJobThreads); }

ApprovedPlan Verifier::approve(std::string_view family, const Fields& knobs, int64_t blocks) {
  const Kernel& kernel = support_kernel(device_.catalog(), family, knobs);
  const int64_t wanted = std::min(blocks, unlimited_.sm_count * kBlocksPerSm);
  Plan plan;
  plan.add({.kernel = &kernel,
            .grid = {.x = capped_grid(wanted, kernel.threads, unlimited_.limits)},
            .block = {.x = kernel.threads}});
  return approve_and_load(device_, unlimited_, plan, "verification");
}

}  // namespace gs::verify
