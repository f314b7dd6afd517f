#include <sstream>
#include <string>

#include "runtime/api/boundary.h"
#include "runtime/api/handles.h"
#include "runtime/runner/engine_tuning.h"

namespace gs {
namespace {

bool is_given(const char* text) { return text != nullptr && *text != '\0'; }

// Absolute, since the process may change its directory before the file is used.
std::optional<std::filesystem::path> optional_path(const char* text) {
  return is_given(text) ? std::optional(std::filesystem::absolute(text)) : std::nullopt;
}

RunnerSettings settings_from(const gemmsmith_runner_options& options) {
  RunnerSettings settings;
  if (is_given(options.device)) settings.device.name = options.device;
  std::istringstream limits(is_given(options.limits) ? options.limits : "");
  for (std::string limit; std::getline(limits >> std::ws, limit, ',');) settings.device.limits.push_back(limit);
  settings.device.registry = optional_path(options.registry);
  settings.cache = optional_path(options.cache);
  settings.misses = optional_path(options.misses);
  if (is_given(options.backend)) settings.backend = backend_named(options.backend);
  settings.strict = options.strict != 0;
  settings.overlap = options.no_overlap == 0;
  settings.log = options.log;
  settings.log_context = options.log_context;
  if (is_given(options.log_level)) settings.log_level = options.log_level;
  return settings;
}

TuneRequest tune_request_from(const gemmsmith_tune_options& options) {
  if (options.m_count != 0) required(options.m, "m");
  return {.m = {options.m, options.m + options.m_count},
          .budget_seconds = options.budget_seconds,
          .program = optional_path(options.program),
          .should_stop = [options] {
            return options.should_stop != nullptr && options.should_stop(options.stop_context) != 0;
          }};
}

static_assert(static_cast<int>(Source::kCache) == GEMMSMITH_SOURCE_CACHE &&
              static_cast<int>(Source::kModel) == GEMMSMITH_SOURCE_MODEL &&
              static_cast<int>(Source::kFallback) == GEMMSMITH_SOURCE_FALLBACK);

}  // namespace
}  // namespace gs

const char* gemmsmith_version() { return GEMMSMITH_VERSION; }

const char* gemmsmith_last_error() { return gs::last_error(); }

int gemmsmith_cuda_device_count() {
  int count = 0;
  gs::guarded([&] { count = gs::cuda_device_count(); });
  return count;
}

gemmsmith_status gemmsmith_runner_create(const gemmsmith_runner_options* options, gemmsmith_runner** runner) {
  return gs::guarded([&] {
    gs::required(runner, "runner") = nullptr;
    const gs::RunnerSettings settings =
        gs::settings_from(options != nullptr ? gs::read_struct(options, "options") : gemmsmith_runner_options{});
    *runner = new gemmsmith_runner{std::make_shared<gs::Runner>(settings, gs::open_device(settings.device))};
  });
}

void gemmsmith_runner_destroy(gemmsmith_runner* runner) {
  if (runner != nullptr) runner->runner->save_misses_or_warn();  // its operations may live on
  delete runner;
}

gemmsmith_status gemmsmith_runner_counters(const gemmsmith_runner* runner, gemmsmith_counters* counters) {
  return gs::guarded([&] {
    const gs::Runner::Counters& counted = gs::required(runner, "runner").runner->counters();
    gs::write_struct(counters, {0, counted.hits, counted.misses, counted.fallbacks}, "counters");
  });
}

gemmsmith_status gemmsmith_runner_save_misses(const gemmsmith_runner* runner) {
  return gs::guarded([&] { gs::required(runner, "runner").runner->save_misses(); });
}

gemmsmith_status gemmsmith_runner_tune(gemmsmith_runner* runner, const gemmsmith_tune_options* options) {
  bool finished = true;
  const gemmsmith_status status = gs::guarded([&] {
    const auto given = options != nullptr ? gs::read_struct(options, "options") : gemmsmith_tune_options{};
    finished = gs::tune_prepared(*gs::required(runner, "runner").runner, gs::tune_request_from(given));
  });
  return finished ? status : gs::keep_message(GEMMSMITH_STOPPED, "the tuning was stopped; what it finished is saved");
}

void gemmsmith_op_destroy(gemmsmith_op* op) { delete op; }

gemmsmith_status gemmsmith_op_workspace_bytes(const gemmsmith_op* op, size_t* bytes) {
  return gs::guarded(
      [&] { gs::required(bytes, "bytes") = static_cast<size_t>(gs::prepared_of(op).workspace_bytes()); });
}

gemmsmith_status gemmsmith_op_choice(const gemmsmith_op* op, int64_t m, gemmsmith_choice* choice) {
  return gs::guarded([&] {
    const auto [tactic, source, tuned_us] = gs::prepared_of(op).choice(m);
    gs::write_struct(choice,
                     {0, tactic.name().c_str(), gs::backend_name(tactic.backend()).data(),
                      static_cast<gemmsmith_source>(source), 0, tuned_us, tactic.estimate_us(m)},
                     "choice");
  });
}
