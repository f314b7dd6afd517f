// The kinds of file that WORK can be. Readers give plain fields; workload.cpp makes problems of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "runtime/base/files.h"
#include "tools/workloads/workload.h"

namespace gs {

inline constexpr size_t kMaxWorkItems = 1'000'000;
inline constexpr size_t kMaxTokenCounts = 16384;  // of one problem

struct WorkSource {
  Workload workload;
  // False if a reader derived the fields. A problem that makes no sense is then left out, where a typed one is an
  // error.
  bool typed_by_user = true;
  bool is_model = false;
};

// For work that is no model. `source` says what it is instead.
void refuse_deployment(const Deployment& deployment, std::string_view source);

bool operation_has_field(std::string_view op, std::string_view field);

// Tells the kind by the content. A model's side files and weights are looked for beside `path`.
WorkSource parse_work_file(std::string_view text, const std::filesystem::path& path, const Deployment& deployment);

WorkSource read_work_path(const std::filesystem::path& path, const Deployment& deployment);

// Applies the request's token counts, flags and conditions, and makes each item's problem.
Workload resolve_work(WorkSource source, const WorkRequest& request);

}  // namespace gs
