#include "runtime/ops/permute/fixture.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <vector>

#include "kernels/args/permute.h"
#include "kernels/verify/regroup.h"
#include "runtime/verify/checked_output.h"

namespace gs {
namespace {

// Random data serves both passes, since every bit is decided in either. The exact pass adds padding.
class PermuteFixture final : public Fixture {
 public:
  PermuteFixture(const PermuteProblem& problem, Device& device, const FixtureRequest& request)
      : verifier_(device, request), operands_(std::max(request.copies, 1)) {
    verify::ArrayShape shape = {.number = verify::number_of(problem.spec().format),
                                .rows = request.m,
                                .pad_rows = request.kind == FixtureKind::kExact};
    const Routes& routes = problem.routes();
    for (size_t i = 0; i < routes.source_widths.size(); ++i) {
      shape.columns = routes.source_widths[i];
      sources_.push_back(verifier_.filled(shape, verify::bell(1)));
      spread(sources_[i], [i](PermuteOperands& operands) -> PermuteTensor& { return operands.sources[i]; });
    }
    for (size_t i = 0; i < routes.destination_widths.size(); ++i) {
      shape.columns = routes.destination_widths[i];
      spread(destinations_.emplace_back(verifier_, shape).array(),
             [i](PermuteOperands& operands) -> PermuteTensor& { return operands.destinations[i]; });
      if (request.kind != FixtureKind::kTiming) compute_reference(routes, static_cast<int>(i));
    }
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }

  void poison(Stream stream) override {
    for (verify::CheckedOutput& destination : destinations_) destination.poison(stream);
  }

  std::optional<std::string> find_mismatch(Stream stream) override {
    for (size_t i = 0; i < destinations_.size(); ++i) {
      if (const auto fault = destinations_[i].find_mismatch(stream)) return fmt::format("in tensor {}, {}", i, *fault);
    }
    return std::nullopt;
  }

  uint64_t output_digest() const override {
    uint64_t digest = 0;
    for (const verify::CheckedOutput& destination : destinations_) digest = verify::mix(digest, destination.digest());
    return digest;
  }

 private:
  // Gives each copy of the operands its own copy of `array`: destinations too, or the L2 would absorb the stores.
  template <class Slot>
  void spread(const verify::Array& array, const Slot& slot) {
    const auto copies = verifier_.copies(array.data, verify::bytes_of(array), static_cast<int>(operands_.size()));
    for (size_t copy = 0; copy < copies.size(); ++copy) {
      slot(operands_[copy]) = {reinterpret_cast<uintptr_t>(copies[copy]),
                               array.row_stride * verify::width_of(array.number) / 8};
    }
  }

  template <class Item>
  const Item* on_device(const std::vector<Item>& items) {
    const auto bytes = static_cast<int64_t>(items.size() * sizeof(Item));
    std::byte* memory = verifier_.take(bytes);
    verifier_.device().upload(memory, items.data(), bytes, verifier_.stream());
    return reinterpret_cast<const Item*>(memory);
  }

  void compute_reference(const Routes& routes, int destination) {
    using Term = verify::Regroup::Term;
    const int64_t columns = routes.destination_widths[destination];
    int64_t unit = std::max<int64_t>(columns, 1);
    for (const Segment& segment : routes.segments) {
      if (segment.destination == destination)
        unit = std::gcd(unit, std::gcd(segment.destination_offset, segment.length));
    }
    const auto for_each_unit = [&](const auto& visit) {
      for (const Segment& segment : routes.segments) {
        for (int64_t at = 0; segment.destination == destination && at < segment.length; at += unit) {
          visit((segment.destination_offset + at) / unit, Term{segment.source, segment.source_offset + at});
        }
      }
    };

    std::vector<int64_t> first_terms(columns / unit + 1);
    for_each_unit([&](int64_t to, Term) { ++first_terms[to + 1]; });
    std::partial_sum(first_terms.begin(), first_terms.end(), first_terms.begin());
    std::vector<Term> terms(first_terms.back());
    std::vector<int64_t> next = first_terms;
    for_each_unit([&](int64_t to, Term term) { terms[next[to]++] = term; });

    verify::CheckedOutput& output = destinations_[destination];
    verifier_.run(verify::Regroup{on_device(sources_), on_device(terms), on_device(first_terms), unit,
                                  output.array().rows, columns, output.expected()},
                  "verify_permute");
  }

  verify::Verifier verifier_;
  std::vector<verify::Array> sources_;
  std::deque<verify::CheckedOutput> destinations_;
  std::vector<PermuteOperands> operands_;
};

}  // namespace

std::unique_ptr<Fixture> make_permute_fixture(const PermuteProblem& problem, Device& device,
                                              const FixtureRequest& request) {
  return std::make_unique<PermuteFixture>(problem, device, request);
}

}  // namespace gs
