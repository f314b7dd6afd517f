#include "runtime/ops/permute/problem.h"

#include <utility>

#include "runtime/base/error.h"
#include "runtime/ops/permute/fixture.h"
#include "runtime/ops/permute/tactics.h"

namespace gs {

PermuteProblem::PermuteProblem(const PermuteSpec& spec)
    : spec_(spec), columns_(spec.features * spec.width), granule_(spec.width & -spec.width) {}

PermuteProblem::PermuteProblem(const PermuteSpec& spec, Routes forward)
    : spec_(spec),
      columns_(total_width(spec.backward ? forward.source_widths : forward.destination_widths).value()),
      granule_(granule_of(forward)) {
  if (const Size columns = total_width(forward.source_widths); columns > PermuteEntry::kMaxIndex / 2) {
    bad_input("permute: the inputs have {} columns, but may have at most {}", columns.value(),
              PermuteEntry::kMaxIndex / 2);
  }
  std::call_once(has_routes_, [&] { adopt(std::move(forward)); });
}

void PermuteProblem::adopt(Routes forward) const {
  routes_ = spec_.backward ? reversed(std::move(forward)) : std::move(forward);
}

const Routes& PermuteProblem::routes() const {
  std::call_once(has_routes_, [&] { adopt(sample_routes(spec_)); });
  return routes_;
}

Fields PermuteProblem::fields() const { return fields_of(spec_); }

Fields PermuteProblem::key() const { return key_of(spec_); }

void PermuteProblem::check_m(int64_t m) const {
  constexpr int64_t kRoomToRoundUp = 64;
  if (m < 0) bad_input("\"m\" is {}, but must not be negative", m);
  if (((Size(m) + kRoomToRoundUp) * row_bytes()).overflowed()) {
    bad_input("{} rows of {} bytes overflow 64 bits", m, row_bytes());
  }
}

// A repeated feature needs to be read only once, but each of its gradients is another.
Work PermuteProblem::work(int64_t m) const {
  const int64_t read = (spec_.features - (spec_.backward ? 0 : spec_.repeats)) * spec_.width;
  const double bytes = static_cast<double>(m) * static_cast<double>(read + columns_) * spec_.element_bytes();
  return {.bytes = bytes, .cold_bytes = bytes};
}

Tactics PermuteProblem::tactics(const Target& target) const {
  return target.device.is_host() ? host_permute_tactics(*this, target) : gpu_permute_tactics(*this, target);
}

std::unique_ptr<Fixture> PermuteProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return make_permute_fixture(*this, device, request);
}

Operation permute_operation() {
  return {"permute", permute_field_help(),
          [](const Fields& fields) -> std::unique_ptr<Problem> {
            return std::make_unique<PermuteProblem>(permute_spec_of(fields));
          },
          /*is_given_by_fields=*/false};
}

}  // namespace gs
