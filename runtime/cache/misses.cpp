#include "runtime/cache/misses.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/cache/cache.h"
#include "runtime/cache/shared_file.h"

namespace gs {
namespace {

constexpr int64_t kMissesVersion = 1;

struct MissedProblem {
  Fields fields;
  std::set<int64_t> m;
};

using MissedProblems = std::map<std::string, MissedProblem>;

// Says whether anything was new.
bool add_miss(MissedProblems& missed, const Miss& miss) {
  bool added = false;
  for (const int64_t m : miss.m) {
    if (m < 1) continue;
    MissedProblem& problem = missed[sort_key(miss.problem)];
    problem.fields = miss.problem;
    added |= problem.m.insert(m).second;
  }
  return added;
}

MissedProblems read_misses(const std::filesystem::path& path) {
  MissedProblems missed;
  if (file_bytes(path) == 0) return missed;
  Json document = read_json_file(path);
  try {
    if (document.at("format").get<std::string>() == kMissesFormat && document.at("version") == kMissesVersion) {
      for (Json& problem : document.at("problems").get_ref<Json::array_t&>()) {
        auto m = problem.at("m").get<std::vector<int64_t>>();
        problem.erase("m");
        add_miss(missed, {fields_from_json(problem), std::move(m)});
      }
      return missed;
    }
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below, like any other file
  }
  bad_input("{} is not a file of misses of version {}; it was left as it is", path.string(), kMissesVersion);
}

}  // namespace

void record_misses(const std::filesystem::path& path, std::span<const Miss> misses) {
  if (misses.empty()) return;
  const FileLock lock = lock_for_update(path);
  MissedProblems missed = read_misses(path);
  bool added = false;
  for (const Miss& miss : misses) added |= add_miss(missed, miss);
  if (!added) return;
  Json problems = Json::array();
  for (const auto& [key, problem] : missed) problems.emplace_back(json_from_fields(problem.fields))["m"] = problem.m;
  const Json document = {{"format", kMissesFormat}, {"version", kMissesVersion}, {"problems", std::move(problems)}};
  write_file_atomically(path, json_rows_text(document));
}

}  // namespace gs
