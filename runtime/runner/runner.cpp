#include "runtime/runner/runner.h"

#include "runtime/base/error.h"
#include "runtime/cache/cache_file.h"
#include "runtime/cache/misses.h"
#include "runtime/runner/prepared.h"

namespace gs {
namespace {

void collect_misses(const Prepared& prepared, std::vector<Miss>& misses) {
  std::vector<int64_t> missed = prepared.missed_m();
  if (!missed.empty()) misses.push_back({prepared.problem().fields(), std::move(missed)});
}

}  // namespace

Runner::Runner(RunnerSettings settings, std::unique_ptr<Device> device)
    : settings_(std::move(settings)), device_(std::move(device)) {
  const DeviceDescription& description = device_->description();
  if (settings_.backend && (*settings_.backend == Backend::kHost) != description.is_host()) {
    bad_input(
        "the backend \"{}\" cannot run on the {}: the device \"host\" takes the backend \"host\", and a GPU the "
        "others",
        backend_name(*settings_.backend), description.name);
  }
  for (const std::string& warning : device_->catalog().warnings()) log(GEMMSMITH_LOG_WARNING, "{}", warning);
  reload_cache();
}

std::shared_ptr<const Cache> Runner::cache() const {
  const std::lock_guard lock(mutex_);
  return cache_;
}

void Runner::reload_cache() {
  if (!settings_.cache) return;
  std::shared_ptr<const Cache> loaded;
  try {
    loaded = std::make_shared<const Cache>(load_cache(*settings_.cache));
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
  const std::lock_guard lock(mutex_);
  cache_ = std::move(loaded);
}

void Runner::attach(const Prepared& prepared) {
  const std::lock_guard lock(mutex_);
  prepared_.push_back(&prepared);
}

void Runner::detach(const Prepared& prepared) noexcept {
  {
    const std::lock_guard lock(mutex_);
    std::erase(prepared_, &prepared);
  }
  if (!settings_.misses) return;
  try {
    std::vector<Miss> misses;
    collect_misses(prepared, misses);
    if (!misses.empty()) record_misses(*settings_.misses, misses);
  } catch (const std::exception& error) {
    log(GEMMSMITH_LOG_WARNING, "misses were not saved: {}", error.what());
  }
}

void Runner::visit_prepared(const std::function<void(const Prepared&)>& visit) const {
  const std::lock_guard lock(mutex_);
  for (const Prepared* prepared : prepared_) visit(*prepared);
}

void Runner::save_misses() const {
  if (!settings_.misses) bad_input("the runner has no file of misses: set \"misses\" in its options");
  std::vector<Miss> misses;
  visit_prepared([&](const Prepared& prepared) { collect_misses(prepared, misses); });
  if (!misses.empty()) record_misses(*settings_.misses, misses);
}

}  // namespace gs
