// Verification's own jobs, with their loops for the host.
#include <array>
#include <mutex>
#include <vector>

#include "kernels/verify/product_tiles.h"
#include "runtime/verify/verifier.h"

namespace gs::verify {
namespace {

constexpr int kReferenceRun = Operand::kRunLimit;
constexpr int64_t kReferenceSlots = 128;
constexpr int64_t kReferenceDepth = 256;

using ReferenceLine = std::array<double, kReferenceDepth>;

void read_reference_line(const Operand& operand, int64_t part, int64_t row, int64_t k, int64_t depth,
                         ReferenceLine& line) {
  for (int64_t at = 0; at < depth; at += kReferenceRun) operand.read_run<kReferenceRun>(part, row, k + at, &line[at]);
}

// Four sums side by side, which the compiler turns into vector instructions.
void add_reference_terms(const ReferenceLine& x, const ReferenceLine& weights, int64_t depth, Sum& sum) {
  std::array<double, 4> values = {};
  std::array<double, 4> squares = {};
  for (int64_t at = 0; at < depth; at += 4) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) {
      const double term = x[at + lane] * weights[at + lane];
      values[lane] += term;
      squares[lane] += term * term;
    }
  }
  sum.value += values[0] + values[1] + values[2] + values[3];
  sum.squares += squares[0] + squares[1] + squares[2] + squares[3];
}

void compute_reference_tile(const Product& product, const TokenSpan& span, int64_t first_slot) {
  const auto [part, first_token, end] = span;
  const int64_t tokens = end - first_token;
  const int64_t slots = std::min(kReferenceSlots, product.n - first_slot);
  std::vector<std::array<Sum, kReferenceSlots>> sums(tokens);
  std::vector<ReferenceLine> x(tokens);
  ReferenceLine weights;
  for (int64_t k = 0; k < product.k; k += kReferenceDepth) {
    const int64_t depth = std::min(kReferenceDepth, product.k - k);
    for (int64_t i = 0; i < tokens; ++i) read_reference_line(product.x, part, first_token + i, k, depth, x[i]);
    for (int64_t j = 0; j < slots; ++j) {
      read_reference_line(product.weights, part, product.row_in_slot(first_slot + j), k, depth, weights);
      for (int64_t i = 0; i < tokens; ++i) add_reference_terms(x[i], weights, depth, sums[i][j]);
    }
  }
  for (int64_t i = 0; i < tokens; ++i) {
    for (int64_t j = 0; j < slots; j += 2) {
      product.finish_pair(part, first_token + i, first_slot + j, sums[i][j], sums[i][j + 1]);
    }
  }
}

}  // namespace

void Verifier::fill(const Array& array, const Distribution& distribution) {
  run(Fill{array, distribution, mix(mix(seed_, 0), draws_++)}, "verify", {{"job", "fill"}});
}

void Verifier::compute(const Product& product) {
  if (!unlimited_.is_host()) return launch(product, "verify", {{"job", "product"}}, tile_count(product), stream_);
  const int64_t slot_tiles = ceil_div(product.n, kReferenceSlots);
  device_.parallel_for(span_count(product) * slot_tiles, [&](int64_t index) {
    compute_reference_tile(product, span_at(product, index / slot_tiles), index % slot_tiles * kReferenceSlots);
  });
}

Report Verifier::compare(const Compare& job, Stream stream) {
  const int64_t count = job.count();
  device_.fill(job.report, 0, sizeof(Report), stream);
  if (unlimited_.is_host()) {
    std::mutex merging;
    device_.parallel_for(ceil_div(count, kHostChunk), [&](int64_t chunk) {
      Tally own = {};
      const int64_t end = std::min(count, (chunk + 1) * kHostChunk);
      for (int64_t index = chunk * kHostChunk; index < end; ++index) own.add(job(index));
      const std::lock_guard lock(merging);
      job.report->tally.add(own);
    });
  } else {
    launch(job, "verify", {{"job", "compare"}}, blocks_for(count), stream);
  }
  Report report = {};
  device_.download(&report, job.report, sizeof report, stream);
  return report;
}

}  // namespace gs::verify
