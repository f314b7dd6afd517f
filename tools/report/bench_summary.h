#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/base/json.h"
#include "tools/report/results.h"
#include "tools/tuning/search/candidates.h"

namespace gs {

// What `bench` verified and timed.
class BenchSummary {
 public:
  explicit BenchSummary(const DeviceDescription& device) : device_(device) {}

  void add(const WorkItem& item, const std::string& label, const Candidate& candidate, const Trial& trial,
           std::string_view source, std::optional<double> cublaslt_us);
  bool empty() const { return rows_.empty(); }

  void print() const;
  void print_json() const;

 private:
  const DeviceDescription& device_;
  TimingTable table_{"source"};
  Json rows_ = Json::array();
};

}  // namespace gs
