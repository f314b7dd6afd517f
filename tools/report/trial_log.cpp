#include "tools/report/trial_log.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr int kTrialLogVersion = 1;
constexpr const char* kTrialLogHeader =
    "version,device,name,problem,m,tactic,outcome,stage,time_us,isolated_us,estimate_us,floor_us\n";
constexpr std::array<const char*, 3> kStageNames = {"screen", "final", "record"};

// A spreadsheet runs a cell that starts like a formula, quoted or not, unless an apostrophe goes first. Where it splits
// at semicolons or tabs, a cell also starts after each of those, and after a line break.
std::string csv_cell(std::string_view text) {
  std::string cell = text.starts_with('\t') || text.starts_with('\r') ? "'" : "";
  bool at_start = true;
  size_t start = 0;
  for (const char character : text) {
    const auto is_one_of = [&](std::string_view set) { return set.find(character) != std::string_view::npos; };
    if (at_start && is_one_of("=+-@")) cell.insert(start, 1, '\'');
    cell.append(character == '"' ? 2 : 1, character);
    if (is_one_of(";\t\r\n")) start = cell.size();
    at_start = start == cell.size() || (at_start && is_one_of(" \""));
  }
  return cell.find_first_of(",\"\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

bool starts_with_header(std::FILE* file) {
  std::string start(std::string_view(kTrialLogHeader).size(), '\0');
  return pread(fileno(file), start.data(), start.size(), 0) > 0 && start == kTrialLogHeader;
}

}  // namespace

TrialLog::TrialLog(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "a+e"), std::fclose) {
  if (!file_) fail_to_write();
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);  // one write for each append, so that ranks' lines do not mix
  flock(fileno(file_.get()), LOCK_EX);
  const bool is_new = std::fseek(file_.get(), 0, SEEK_END) != 0 || std::ftell(file_.get()) == 0;
  if (is_new) {
    write(kTrialLogHeader);
  } else if (!starts_with_header(file_.get())) {
    bad_input("{} holds something other than trials; give --trials a new file", path_.string());
  }
  flock(fileno(file_.get()), LOCK_UN);
}

void TrialLog::fail_to_write() const {
  bad_input("{}: cannot write the trials: {}", path_.string(), std::generic_category().message(errno));
}

void TrialLog::write(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size()) fail_to_write();
}

void TrialLog::append(const WorkItem& item, const DeviceDescription& device, const std::vector<Measured>& measured) {
  const std::string start = fmt::format("{},{},{},{}", kTrialLogVersion, csv_cell(device.name), csv_cell(item.name),
                                        csv_cell(item.problem->key().describe()));
  std::string rows;
  for (const auto& [trial, estimate_us, timing_level] : measured) {
    const std::string timing = trial.passed()
                                   ? fmt::format("{},{:.3f},{:.3f}", kStageNames.at(static_cast<size_t>(timing_level)),
                                                 trial.timing.time_us, trial.timing.isolated_us)
                                   : ",,";
    rows +=
        fmt::format("{},{},{},{},{},{:.3f},{:.3f}\n", start, trial.m, csv_cell(trial.tactic),
                    outcome_name(trial.outcome), timing, estimate_us, floor_us(item.problem->work(trial.m), device));
  }
  write(rows);
}

}  // namespace gs
