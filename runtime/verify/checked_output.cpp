#include "runtime/verify/checked_output.h"

#include <fmt/core.h>

#include <cmath>

namespace gs::verify {

CheckedOutput::CheckedOutput(Verifier& verifier, const ArrayShape& shape, ScaleLayout scale_layout)
    : verifier_(verifier) {
  job_.report = reinterpret_cast<Report*>(verifier.take(sizeof(Report)));
  job_.describe = -1;
  job_.out = verifier.array(shape, Verifier::Use::kOutput);
  if (shape.number == Number::kE2m1) {
    job_.scales = verifier.array({.number = Number::kE4m3,
                                  .batch = shape.batch,
                                  .rows = shape.rows,
                                  .columns = ceil_div(shape.columns, Compare::kNvfp4Block),
                                  .layout = scale_layout},
                                 Verifier::Use::kOutput);
  }
}

void CheckedOutput::add_fp8_block_scales(bool pad_rows) {
  job_.scales = verifier_.array(
      {.rows = ceil_div(job_.out.columns, Compare::kFp8Block), .columns = job_.out.rows, .pad_rows = pad_rows},
      Verifier::Use::kOutput);
}

Expected* CheckedOutput::expected() {
  if (expected_ == nullptr) {
    const Size bytes = Size(job_.out.batch) * job_.out.rows * job_.out.columns * sizeof(Expected);
    job_.expected = expected_ = reinterpret_cast<Expected*>(verifier_.take(bytes));
  }
  return expected_;
}

void CheckedOutput::poison(Stream stream) {
  for (const Array* array : {&job_.out, &job_.scales}) {
    if (array->data == nullptr) continue;
    verifier_.device().fill(static_cast<std::byte*>(array->data) - kGuardBytes, kPoison,
                            bytes_of(*array) + 2 * kGuardBytes, stream);
  }
}

std::optional<std::string> CheckedOutput::find_mismatch(Stream stream) {
  expected();
  const Tally tally = verifier_.compare(job_, stream).tally;
  digest_ = tally.digest;
  if (tally.first == 0) return std::nullopt;

  Compare again = job_;
  again.describe = static_cast<int64_t>(~tally.first);
  const auto elements = [](const Array& array) { return array.data ? array.batch * array.rows * array.columns : 0; };
  std::string counts =
      fmt::format("{} of {} outputs are wrong", tally.wrong, elements(job_.out) + elements(job_.scales));
  if (tally.strays != 0) counts += fmt::format(" and {} elements outside the output were written", tally.strays);
  return fmt::format("{}; the first is {}", counts, describe(verifier_.compare(again, stream).finding));
}

std::string CheckedOutput::describe(const Finding& finding) const {
  const auto& [part, row, column] = finding.place;
  if (finding.kind >= Finding::Kind::kOutside) {
    return fmt::format("at offset {} from the start of the {}, in padding or a guard band", column,
                       finding.kind == Finding::Kind::kOutside ? "output" : "output's scales");
  }
  const char* what = "";
  if (finding.kind == Finding::Kind::kScale) what = "the block scale ";
  if (finding.kind == Finding::Kind::kPadding) what = "the padding ";
  const auto& [low, high] = finding.wanted;
  return fmt::format("{}at {}row {}, column {}: got {:.9g}{}, expected {}", what,
                     job_.out.batch > 1 ? fmt::format("batch {}, ", part) : "", row, column, finding.got,
                     std::isnan(finding.got) ? " (unwritten, or computed from padding)" : "",
                     low == high ? fmt::format("{:.9g}", low) : fmt::format("{:.9g} to {:.9g}", low, high));
}

}  // namespace gs::verify
