#include "tools/options/common_options.h"

#include <fstream>

#include "runtime/base/error.h"

namespace gs {

Option json_option() { return {.name = "json", .help = "Print the result as JSON, and nothing else"}; }

Option registry_option() { return {"registry", "FILE", "Use this registry's kernels instead of the built-in ones"}; }

Option cache_option() { return {"cache", "FILE", "A tactic cache to choose from"}; }

Option where_option() {
  return {.name = "where",
          .value_name = "NAME=VALUE",
          .help = "Keep only what matches, as weights=nvfp4,mxfp4 or name=*proj",
          .repeats = true};
}

Option verbose_option(std::string help) { return {.name = "verbose", .help = std::move(help), .letter = 'v'}; }

std::vector<Condition> read_conditions(const Arguments& arguments) {
  std::vector<Condition> conditions;
  for (const std::string& text : arguments.all("where")) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == text.size()) {
      bad_input("--where is \"{}\", but must be NAME=VALUE, such as weights=nvfp4", text);
    }
    conditions.push_back({text.substr(0, equals), comma_separated(text.substr(equals + 1))});
  }
  return conditions;
}

std::filesystem::path read_output_path(const Arguments& arguments) {
  namespace fs = std::filesystem;
  fs::path output = arguments.text("output").value();
  std::error_code unknown;
  if (fs::is_directory(output, unknown) || !fs::is_directory(fs::absolute(output, unknown).parent_path(), unknown))
    bad_input("-o is {}, but must name a file in a folder that exists", output.string());
  char first = 0;
  if (fs::is_regular_file(output, unknown)) std::ifstream(output) >> first;
  constexpr std::string_view kStartsOfJson = "{[/\xef";  // the last two begin a comment and a byte-order mark
  if (kStartsOfJson.find(first) != std::string_view::npos)
    bad_input("-o would overwrite {}, which holds JSON, as a config or a cache does", output.string());
  return output;
}

}  // namespace gs
