#include "tools/report/bench_summary.h"

namespace gs {

void BenchSummary::add(const WorkItem& item, const std::string& label, const Candidate& candidate, const Trial& trial,
                       std::string_view source, std::optional<double> cublaslt_us) {
  const double floor = floor_us(item.problem->work(trial.m), device_);
  const Timing& timing = trial.timing;
  table_.add({label, std::to_string(trial.m), timing.time_us, timing.isolated_us, floor, cublaslt_us,
              std::string(source), trial.tactic});
  rows_.push_back({{"problem", json_from_fields(item.fields_at(trial.m))},
                   {"device", device_.name},
                   {"tactic", trial.tactic},
                   {"backend", backend_name(candidate.tactic->backend())},
                   {"source", source},
                   {"time_us", timing.time_us},
                   {"isolated_us", timing.isolated_us > 0 ? Json(timing.isolated_us) : Json()},
                   {"floor_us", floor},
                   {"cublaslt_us", cublaslt_us ? Json(*cublaslt_us) : Json()},
                   {"estimate_us", candidate.estimate_us}});
}

void BenchSummary::print() const { table_.print("Verified and timed on " + device_title(device_)); }

void BenchSummary::print_json() const { gs::print_json(rows_); }

}  // namespace gs
