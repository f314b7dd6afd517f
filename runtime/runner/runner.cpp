#include "runtime/runner/runner.h"

#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/base/fork.h"
#include "runtime/cache/cache_file.h"
#include "runtime/cache/misses.h"
#include "runtime/cache/shared_file.h"
#include "runtime/runner/prepared.h"
#include "runtime/tactic/bucket_ends.h"

namespace gs {
namespace {

void collect_misses(const Prepared& prepared, std::vector<Miss>& misses) {
  std::vector<int64_t> missed = prepared.missed_m();
  for (int64_t& m : missed) m = folded_m(prepared.fields(), m);
  if (!missed.empty()) misses.push_back({prepared.fields(), std::move(missed)});
}

template <class Save>
void warn_unless_saved(const Log& log, const Save& save) noexcept {
  try {
    save();
  } catch (const std::exception& error) {
    log.write(GEMMSMITH_LOG_WARNING, fmt::format("misses are not saved: {}", error.what()));
  }
}

// Those that have a file of misses, under the fork-safe mutex. Never destroyed, since it is needed at exit.
std::vector<const Runner*>& runners_with_misses() {
  static auto* const runners = new std::vector<const Runner*>;
  return *runners;
}

}  // namespace

Runner::Runner(RunnerSettings settings, std::unique_ptr<Device> device)
    : settings_(std::move(settings)),
      log_(settings_.log, settings_.log_context, settings_.log_level),
      device_(std::move(device)) {
  const DeviceDescription& description = device_->description();
  if (settings_.backend && (*settings_.backend == Backend::kHost) != description.is_host()) {
    bad_input(
        "the backend \"{}\" cannot run on the {}: the device \"host\" takes the backend \"host\", and a GPU the "
        "others",
        backend_name(*settings_.backend), description.name);
  }
  for (const std::string& warning : device_->catalog().warnings()) log(GEMMSMITH_LOG_WARNING, "{}", warning);
  reload_cache();
  if (!settings_.misses) return;
  warn_unless_saved(log_, [&] { check_replaceable(*settings_.misses); });
  [[maybe_unused]] static const int handler_added = std::atexit(save_all_misses_at_exit);
  const std::lock_guard lock(fork_safe_mutex());
  runners_with_misses().push_back(this);
}

Runner::~Runner() {
  const std::lock_guard lock(fork_safe_mutex());
  std::erase(runners_with_misses(), this);
}

ReportedCauses& Runner::reported_causes(const std::string& subject) const {
  const std::lock_guard lock(fork_safe_mutex());
  return reported_[subject];
}

std::shared_ptr<const Cache> Runner::cache() const {
  const std::lock_guard lock(fork_safe_mutex());
  return cache_;
}

void Runner::reload_cache() {
  if (!settings_.cache) return;
  std::shared_ptr<const Cache> loaded;
  try {
    loaded = std::make_shared<const Cache>(
        load_cache(*settings_.cache, [&](std::string_view warning) { log_.write(GEMMSMITH_LOG_WARNING, warning); }));
  } catch (const std::exception& error) {
    log(GEMMSMITH_LOG_WARNING, "serving without the cache: {}", error.what());
    return;
  }
  const DeviceDescription& description = device_->description();
  if (const int64_t foreign = loaded->foreign_entry_count(description); foreign > 0) {
    log(foreign == loaded->entry_count() ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO,
        "{} of the {} entries in {} were tuned on another device than this {} and are not used", foreign,
        loaded->entry_count(), settings_.cache->string(), description.name);
  }
  const std::lock_guard lock(fork_safe_mutex());
  cache_.swap(loaded);
}

void Runner::attach(const Prepared& prepared) {
  const std::lock_guard lock(fork_safe_mutex());
  prepared_.push_back(&prepared);
}

void Runner::detach(const Prepared& prepared) noexcept {
  {
    const std::lock_guard lock(fork_safe_mutex());
    std::erase(prepared_, &prepared);
  }
  if (!settings_.misses) return;
  warn_unless_saved(log_, [&] {
    std::vector<Miss> misses;
    collect_misses(prepared, misses);
    record_misses(*settings_.misses, misses);
  });
}

void Runner::visit_prepared(const std::function<void(const Prepared&)>& visit) const {
  const std::lock_guard lock(fork_safe_mutex());
  for (const Prepared* prepared : prepared_) visit(*prepared);
}

void Runner::save_misses() const {
  if (!settings_.misses) bad_input("the runner has no file of misses: set \"misses\" in its options");
  std::vector<Miss> misses;
  visit_prepared([&](const Prepared& prepared) { collect_misses(prepared, misses); });
  record_misses(*settings_.misses, misses);
}

void Runner::save_misses_or_warn() const noexcept {
  if (settings_.misses) warn_unless_saved(log_, [&] { save_misses(); });
}

// Other threads may still destroy runners, and what a callback needs may be gone: it works on copies, and calls none.
void Runner::save_all_misses_at_exit() {
  std::vector<std::pair<RunnerSettings, std::vector<Miss>>> unsaved;
  {
    const std::lock_guard lock(fork_safe_mutex());
    for (const Runner* runner : runners_with_misses()) {
      std::vector<Miss>& misses = unsaved.emplace_back(runner->settings_, std::vector<Miss>()).second;
      for (const Prepared* prepared : runner->prepared_) collect_misses(*prepared, misses);
    }
  }
  for (const auto& runner : unsaved) {
    const RunnerSettings& settings = runner.first;
    const Log log(nullptr, nullptr, settings.log == nullptr ? settings.log_level : "off");
    warn_unless_saved(log, [&] { record_misses(*settings.misses, runner.second); });
  }
}

}  // namespace gs
