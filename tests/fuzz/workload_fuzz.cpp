#include "runtime/base/error.h"
#include "tools/workloads/source.h"
#include "tools/workloads/workload_json.h"

namespace {

// A problem that can be computed must mean the same when it is printed and read again.
void check_round_trip(gs::Workload workload) {
  std::erase_if(workload.items, [](const gs::WorkItem& item) { return !item.problem; });
  if (workload.items.empty()) return;
  const gs::WorkRequest request = {.path = "saved.json", .fields = {}, .m = {}, .where = {}};
  const gs::Workload again =
      gs::resolve_work(gs::parse_work_file(gs::workload_text(workload), "saved.json", {}), request);
  for (size_t i = 0; i < workload.items.size(); ++i) {
    if (again.items.at(i).problem->key() != workload.items[i].problem->key()) __builtin_trap();
  }
}

}  // namespace

// Any kind of WORK file: a workload, a model's config or a shape list.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const gs::WorkRequest request = {.path = "fuzz.txt", .fields = {}, .m = {}, .where = {}};
  const gs::Deployment deployment = size % 4 == 3 ? gs::Deployment{4, 2} : gs::Deployment{};
  gs::Workload workload;
  try {
    const std::string_view text(reinterpret_cast<const char*>(data), size);
    workload = gs::resolve_work(gs::parse_work_file(text, "fuzz.txt", deployment), request);
  } catch (const gs::Error& error) {
    if (error.kind() != gs::ErrorKind::kBadInput ||
        std::string_view(error.what()).find("fuzz.txt") == std::string::npos)
      throw;
    return 0;
  }
  check_round_trip(std::move(workload));
  return 0;
}
