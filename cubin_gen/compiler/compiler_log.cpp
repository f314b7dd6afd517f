#include "cubin_gen/compiler/compiler_log.h"

#include <charconv>
#include <sstream>

#include "runtime/base/error.h"

namespace gs {
namespace {

// 0 if the line has no such words.
int64_t number_before(std::string_view line, std::string_view words) {
  const size_t end = line.find(words);
  if (end == std::string_view::npos || end == 0) return 0;
  int64_t number = 0;
  std::from_chars(line.data() + (line.find_last_not_of("0123456789", end - 1) + 1), line.data() + end, number);
  return number;
}

// Without the function's name, so that one cause gives one message.
std::string_view assembler_remark(std::string_view line) {
  return line.substr(0, std::min(line.find(" in the function"), line.find(" in function")));
}

}  // namespace

CompilerReport read_compiler_log(const std::string& log, const std::string& entry_point) {
  CompilerReport report;
  bool is_entry_point = false;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](std::string_view words) { return line.find(words) != std::string::npos; };
    if (has("Compiling entry function")) {
      is_entry_point = has("'" + entry_point + "'");
    } else if (has(": Used ") && is_entry_point) {
      report.registers = static_cast<int>(number_before(line, " registers"));
      report.static_shared_bytes = number_before(line, " bytes smem");
    } else if (has(" bytes spill stores")) {
      if (const int64_t bytes = number_before(line, " bytes spill stores"); bytes > 0)
        report.faults.push_back(fmt::format("it spills {} bytes of registers; use a smaller tile", bytes));
    } else if (has("wgmma") && has("serialized")) {
      report.faults.push_back(fmt::format("its wgmma instructions are serialised ({})", assembler_remark(line)));
    } else if (has("setmaxnreg") && has("ignored")) {
      report.faults.push_back(fmt::format("its setmaxnreg is ignored ({})", assembler_remark(line)));
    } else if (!line.empty() && (!line.starts_with("ptxas info") || has("Performance Loss"))) {
      report.warnings += line + '\n';
    }
  }
  return report;
}

}  // namespace gs
