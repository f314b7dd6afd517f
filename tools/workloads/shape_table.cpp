#include "tools/workloads/shape_table.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/csv.h"
#include "tools/workloads/dtypes.h"
#include "tools/workloads/source.h"

namespace gs {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kColumnAliases = {
    {{"token", "m"},
     {"tokens", "m"},
     {"num_tokens", "m"},
     {"b", "batch"},
     {"layer", "name"},
     {"model_dim", "hidden"},
     {"inter_dim", "intermediate"},
     {"expert", "experts"},
     {"topk", "top_k"},
     {"outdtype", "output"},
     {"out_dtype", "output"},
     {"data_type", "dtype"}}};

// Read by name below. Any other field of the operation is taken as it is written.
constexpr std::array<std::string_view, 12> kInterpretedColumns = {
    "m",         "name",   "dtype",    "weights",  "output",  "bias",
    "q_dtype_w", "q_type", "act_type", "use_g1u1", "scaleab", "doweight_stage1"};

std::vector<std::string_view> size_columns(std::string_view op) {
  if (op == "gemm") return {"n", "k"};
  return {"experts", "top_k", "hidden", "intermediate"};
}

std::string column_named(std::string_view heading) {
  std::string name = ascii_lower(heading);
  std::erase(name, '\r');
  std::replace_if(
      name.begin(), name.end(), [](char letter) { return letter == ' ' || letter == '-' || letter == '\n'; }, '_');
  for (const auto& [alias, column] : kColumnAliases) {
    if (alias == name) return std::string(column);
  }
  return name;
}

bool is_interpreted_column(std::string_view op, std::string_view name) {
  const std::vector<std::string_view> sizes = size_columns(op);
  return std::find(sizes.begin(), sizes.end(), name) != sizes.end() ||
         std::find(kInterpretedColumns.begin(), kInterpretedColumns.end(), name) != kInterpretedColumns.end();
}

std::optional<bool> truth_of(std::string_view cell) {
  if (cell == "true" || cell == "1" || cell == "1.0" || cell == "yes") return true;
  if (cell == "false" || cell == "0" || cell == "0.0" || cell == "no" || cell == "none" || cell.empty()) return false;
  return std::nullopt;
}

}  // namespace

class ShapeTable::Row {
 public:
  Row(const ShapeTable& table, std::string_view line) : table_(table), cells_(split_cells(line, table.delimiter_)) {
    if (cells_.size() > table.width_) bad_input("more cells than the header's {}", table.width_);
  }

  ListedShape shape() const {
    if (word("name") == "total" || word("name") == "sum") bad_input("a row of totals is no shape");
    ListedShape shape{.name = std::string(cell("name")), .m = size("m"), .fields = {{"op", table_.op_}}};
    for (const std::string_view column : size_columns(table_.op_)) shape.fields.set(column, size(column));
    for (const auto& [column, index] : table_.columns_) {
      if (!is_interpreted_column(table_.op_, column) && !cell(column).empty())
        shape.fields.set(column, value_from_text(word(column)));
    }
    set_formats(shape.fields);
    if (table_.op_ == "gemm") {
      set_dense_epilogue(shape.fields);
    } else {
      set_expert_epilogue(shape.fields);
    }
    return shape;
  }

 private:
  std::string_view cell(std::string_view column) const {
    const auto found = table_.columns_.find(column);
    return found == table_.columns_.end() || found->second >= cells_.size() ? std::string_view()
                                                                            : cells_[found->second];
  }

  // In lower case, without a prefix such as "torch." or "QuantType.".
  std::string word(std::string_view column) const {
    const std::string_view text = cell(column);
    const bool is_number = text.find_first_not_of("0123456789.eE+-") == std::string_view::npos;
    return ascii_lower(is_number ? text : text.substr(text.rfind('.') + 1));
  }

  int64_t size(std::string_view column) const {
    try {
      return size_from_cell(cell(column), table_.delimiter_);
    } catch (const Error& error) {
      bad_input("{} {}", column, cell(column).empty() ? "is empty" : error.what());
    }
  }

  bool flag(std::string_view column) const {
    const std::optional<bool> truth = truth_of(word(column));
    if (!truth) bad_input("{} is neither true nor false", column);
    return *truth;
  }

  // aiter's FP8 products have a scale per token and channel, unless "q_type" says otherwise.
  std::string quantised_weights() const {
    const std::string scaling = word("q_type");
    if (scaling == "per_1x32" && word("q_dtype_w").starts_with("float4")) return "mxfp4";
    std::string format = format_of_dtype(cell("q_dtype_w"));
    if (format != "fp8" || scaling == "per_tensor") return format;
    if (scaling == "per_1x128" || scaling == "per_128x128") return "fp8_block";
    if (scaling.empty() || scaling == "per_token") return "fp8_row";
    bad_input("the scaling \"{:.40}\" is not one that gemmsmith computes", scaling);
  }

  void set_formats(Fields& fields) const {
    const std::string dtype = cell("dtype").empty() ? "bf16" : format_of_dtype(cell("dtype"));
    std::string weights = dtype;
    if (!cell("q_dtype_w").empty() && word("q_type") != "no") weights = quantised_weights();
    if (!cell("weights").empty()) weights = format_of_dtype(cell("weights"));
    if (flag("scaleab") && !weights.starts_with("fp8")) bad_input("scaleAB is set, but the inputs are not FP8");
    fields.set("weights", weights);
    set_model_format(fields, dtype);
  }

  void set_dense_epilogue(Fields& fields) const {
    if (!cell("output").empty()) {
      const std::string output = format_of_dtype(cell("output"));
      if (output != fields.text("weights") || output == "fp8" || output == "nvfp4") fields.set("output", output);
    }
    const std::string bias = word("bias");
    if (bias == "channel" || bias == "token" || bias == "element") {
      fields.set("bias", bias);
    } else if (flag("bias")) {
      fields.set("bias", "channel");
    }
  }

  void set_expert_epilogue(Fields& fields) const {
    if (flag("bias")) fields.set("bias", true);
    if (flag("doweight_stage1")) fields.set("weight_on_input", true);
    const std::string activation = word("act_type");
    const bool gated = cell("use_g1u1").empty() || flag("use_g1u1");
    if (activation == "gelu") {
      fields.set("nonlinearity", gated ? "geglu" : "gelu");
    } else if (!activation.empty() && activation != "silu" && activation != "swiglu") {
      bad_input("the activation \"{:.40}\" is not one that gemmsmith computes", activation);
    } else if (!gated) {
      bad_input("SiLU without a gate is not an activation that gemmsmith computes");
    }
  }

  const ShapeTable& table_;
  std::vector<std::string> cells_;
};

std::optional<ShapeTable> ShapeTable::from_header(std::string_view line, std::string_view source) {
  for (const char delimiter : {',', ';', '\t', '|', ' '}) {
    const std::vector<std::string> headings = split_cells(line, delimiter);
    std::vector<std::string> names(headings.size());
    std::transform(headings.begin(), headings.end(), names.begin(), column_named);
    const auto is_named = [&](std::string_view name) {
      return std::find(names.begin(), names.end(), name) != names.end();
    };
    for (const char* op : {"gemm", "moe"}) {
      const std::vector<std::string_view> sizes = size_columns(op);
      if (!is_named("m") || !std::all_of(sizes.begin(), sizes.end(), is_named)) continue;
      ShapeTable table;
      table.op_ = op;
      table.delimiter_ = delimiter;
      table.width_ = names.size();
      for (size_t i = 0; i < names.size(); ++i) {
        if (is_interpreted_column(op, names[i]) || operation_has_field(op, names[i])) {
          if (!table.columns_.emplace(names[i], i).second)
            bad_input("{}: the header names the column \"{}\" twice; keep one", source, names[i]);
        } else if (!names[i].empty()) {
          table.ignored_ += fmt::format("{}{:.40}", table.ignored_.empty() ? "" : ", ", headings[i]);
        }
      }
      // Spaces also separate the words of a title, as in "Sizes M N K of our model".
      if (delimiter != ' ' || table.ignored_.empty()) return table;
    }
  }
  return std::nullopt;
}

ListedShape ShapeTable::parse_row(std::string_view line) const { return Row(*this, line).shape(); }

std::vector<std::string> ShapeTable::notes() const {
  std::vector<std::string> notes;
  if (!ignored_.empty()) notes.push_back("ignored the columns " + ignored_);
  if (!columns_.contains("weights") && !columns_.contains("dtype") && !columns_.contains("q_dtype_w"))
    notes.emplace_back("no column gives a format, so the weights are bf16 unless --weights says otherwise");
  return notes;
}

}  // namespace gs
