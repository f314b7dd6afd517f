#include "tools/options/work_options.h"

#include <algorithm>
#include <limits>

#include "runtime/base/error.h"
#include "tools/options/common_options.h"
#include "tools/report/console.h"

namespace gs {
namespace {

constexpr int64_t kMostRanks = 1 << 20;

// --output is where a command writes, and --limit lowers a device's limits.
std::string flag_for_field(std::string_view field) {
  if (field == "output") return "output-format";
  if (field == "limit") return "clamp-limit";
  std::string flag(field);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

// A field that several operations share is listed under the first.
Options field_options() {
  Options options;
  for (const Operation& operation : operations()) {
    for (const FieldHelp& field : operation.fields) {
      const std::string flag = flag_for_field(field.name);
      if (std::any_of(options.begin(), options.end(), [&](const Option& known) { return known.name == flag; }))
        continue;
      options.push_back({.name = flag,
                         .value_name = field.type == FieldType::kFlag ? "" : "VALUE",
                         .help = std::string(field.meaning),
                         .group = fmt::format("Fields of --op {}", operation.name),
                         .only_in_full_help = true});
    }
  }
  return options;
}

Fields read_field_flags(const Arguments& arguments) {
  Fields fields;
  for (const char* name : {"op", "name"}) {
    if (const auto given = arguments.text(name)) fields.set(name, *given);
  }
  for (const Operation& operation : operations()) {
    for (const FieldHelp& field : operation.fields) {
      const auto given = arguments.text(flag_for_field(field.name));
      if (given) fields.set(field.name, field.type == FieldType::kFlag ? Value(true) : value_from_text(*given));
    }
  }
  return fields;
}

std::vector<int64_t> read_token_counts(const Arguments& arguments) {
  std::vector<int64_t> counts;
  for (const std::string& list : arguments.all("m")) {
    for (const std::string& part : comma_separated(list)) {
      const Value value = value_from_text(part);
      const auto* count = std::get_if<int64_t>(&value);
      if (count == nullptr || *count < 1) {
        bad_input("--m holds \"{}\", but must list whole numbers from 1 to {}, such as 1,16,32", part,
                  std::numeric_limits<int64_t>::max());
      }
      counts.push_back(*count);
    }
  }
  return counts;
}

}  // namespace

Options work_options() {
  std::string names;
  for (const Operation& operation : operations())
    names += fmt::format("{}{}", names.empty() ? "" : ", ", operation.name);
  Options options = {
      {"WORK", "", "A workload, a Hugging Face model or a shape list"},
      {.name = "m",
       .value_name = "LIST",
       .help = "Token counts, such as 1,16,32; they replace a file's",
       .repeats = true},
      where_option(),
      {"tp", "N", "A model's tensor-parallel size"},
      {"ep", "N", "A model's expert-parallel size"},
      {"family", "FILE", "Describes the layers of a model whose config alone is here"},
      {"fuse-activation", "", "A model's gate_up always applies the activation too"},
      {"no-variants", "", "Only each layer's own problem, not the other forms that engines run"},
      {"op", "NAME", "The operation: " + names},
      {"name", "TEXT", "What to call the problem"},
  };
  for (size_t i = 1; i < options.size(); ++i) options[i].group = "Work";
  return options + field_options();
}

WorkRequest read_work_request(const Arguments& arguments) {
  return {.path = arguments.text("WORK"),
          .fields = read_field_flags(arguments),
          .m = read_token_counts(arguments),
          .where = read_conditions(arguments),
          .deployment = {.tp = arguments.integer("tp", 1, kMostRanks).value_or(1),
                         .ep = arguments.integer("ep", 1, kMostRanks).value_or(1),
                         .fuses_activation = arguments.has("fuse-activation"),
                         .family_file = arguments.text("family")},
          .variants = !arguments.has("no-variants")};
}

Workload read_work(const Arguments& arguments) {
  Workload workload = read_computable_workload(read_work_request(arguments));
  for (const std::string& note : workload.notes) print_note(note);
  return workload;
}

}  // namespace gs
