// The C entry points of gemmsmith/problem.h.
#include <nlohmann/json.hpp>

#include "gemmsmith/problem.h"
#include "runtime/api/boundary.h"
#include "runtime/base/json.h"
#include "runtime/ops/common/formats.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

Json format_table() {
  Json formats = Json::object();
  for (const FormatTraits& row : kFormats) {
    formats[row.name] = {{"value", static_cast<int>(row.format)},
                         {"element", word_of(row.element)},
                         {"bits", row.bits},
                         {"scaling", word_of(row.scaling)},
                         {"block", row.block},
                         {"scale_bytes", row.scale_bytes},
                         {"k_multiple", row.k_multiple},
                         {"most_unrounded_tokens", most_unrounded_tokens(row.format)}};
  }
  return formats;
}

Json product_table() {
  Json products = Json::array();
  for (const ProductTraits& row : kProducts) {
    products.push_back({{"weights", word_of(row.weights)},
                        {"activations", word_of(row.activations)},
                        {"instruction", word_of(row.instruction)},
                        {"main_loop", word_of(row.main_loop)}});
  }
  return products;
}

std::string_view type_name(FieldType type) {
  switch (type) {
    case FieldType::kFlag: return "flag";
    case FieldType::kInteger: return "integer";
    case FieldType::kNumber: return "number";
    case FieldType::kWord: break;
  }
  return "word";
}

Json operation_table() {
  Json table = Json::object();
  for (const Operation& operation : operations()) {
    for (const FieldHelp& field : operation.fields) {
      table[std::string(operation.name)][std::string(field.name)] = {
          {"type", type_name(field.type)},
          {"words", std::vector<std::string>(field.words.begin(), field.words.end())},
          {"required", field.is_required},
          {"meaning", field.meaning}};
    }
  }
  return table;
}

std::unique_ptr<Problem> problem_from_text(const char* text) {
  const Fields fields = fields_from_json(parse_json(&required(text, "problem"), "\"problem\""));
  if (const Operation& operation = operation_of(fields); !operation.is_given_by_fields) {
    bad_input("fields give only the sizes of a {0}, for tuning; prepare it through gemmsmith/{0}.h", operation.name);
  }
  return make_problem(fields);
}

}  // namespace
}  // namespace gs

gemmsmith_status gemmsmith_tables(const char** tables) {
  return gs::guarded([&] {
    static const std::string text = gs::json_text(
        {{"formats", gs::format_table()}, {"products", gs::product_table()}, {"operations", gs::operation_table()}});
    gs::required(tables, "tables") = text.c_str();
  });
}

gemmsmith_status gemmsmith_supported(const gemmsmith_runner* runner, const char* problem, int64_t max_m) {
  return gs::guarded([&] { gs::check_supported(runner, *gs::problem_from_text(problem), max_m); });
}

gemmsmith_status gemmsmith_prepare(gemmsmith_runner* runner, const char* problem, int64_t max_m, gemmsmith_op** op) {
  return gs::guarded([&] { gs::prepare_shared_op(runner, gs::problem_from_text(problem), max_m, op); });
}

gemmsmith_status gemmsmith_op_problem(const gemmsmith_op* op, const char** problem) {
  return gs::guarded([&] {
    thread_local std::string text;
    text = gs::json_text(gs::json_from_fields(gs::prepared_of(op).problem().fields()));
    gs::required(problem, "problem") = text.c_str();
  });
}
