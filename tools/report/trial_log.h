#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tools/tuning/search/search.h"
#include "tools/workloads/workload.h"

namespace gs {

// Appends a CSV row for each measured tactic: the data that a cost model is fitted to. Ranks may share the file.
class TrialLog {
 public:
  explicit TrialLog(std::filesystem::path path);

  void append(const WorkItem& item, const DeviceDescription& device, const std::vector<Measured>& measured);

 private:
  void write(const std::string& text);
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace gs
