#include "tools/workloads/tunable_op.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "tools/workloads/csv.h"
#include "tools/workloads/dtypes.h"
#include "tools/workloads/text.h"

namespace gs {
namespace {

constexpr std::string_view kTunableOpMark = "tunableop_";

// In lower case. Spreadsheets may have changed the delimiter.
std::vector<std::string> tunable_op_cells(std::string_view line) {
  const size_t delimiter = line.find_first_of(",;\t|");
  return delimiter == std::string_view::npos ? std::vector<std::string>()
                                             : split_cells(ascii_lower(line), line[delimiter]);
}

bool is_tunable_op_record(const std::vector<std::string>& cells) {
  return cells.size() >= 2 && cells[0].find(kTunableOpMark) != std::string::npos &&
         cells[0].find_first_of(" .") == std::string::npos;
}

// What follows `key` in a signature such as tn_8_4_2_B_16_ld_2_2_8, or nothing.
std::string_view signature_value(const std::vector<std::string_view>& parts, std::string_view key) {
  const auto found = std::find(parts.begin(), parts.end(), key);
  return found == parts.end() || found + 1 == parts.end() ? std::string_view() : found[1];
}

int64_t signature_size(std::string_view part) {
  try {
    return size_from_cell(part, ',');
  } catch (const Error& error) {
    bad_input("a size in the signature {}", error.what());
  }
}

// `types` names both inputs and then the output: float8_e4m3fn_float8_e4m3fn_bfloat16.
void set_scaled_formats(Fields& fields, std::string_view types, const std::vector<std::string_view>& signature) {
  std::vector<std::string> formats;
  std::string dtype;
  for (const std::string_view part : split_at(types, '_')) {
    dtype += part;
    if (part == "float8" || part == "float4") {
      dtype += '_';
    } else {
      formats.push_back(format_of_dtype(std::exchange(dtype, "")));
    }
  }
  if (formats.size() != 3 || formats[0] != "fp8" || formats[1] != "fp8")
    bad_input("a scaled product must name two FP8 inputs and its output");
  fields.set("weights", signature_value(signature, "rw") == "1" ? "fp8_row" : "fp8");
  if (formats[2] != "bf16") fields.set("output", formats[2]);
  const std::string_view bias = signature_value(signature, "bias");
  if (!bias.empty() && bias != "none") fields.set("bias", "channel");
}

}  // namespace

bool is_tunable_op_validator(std::string_view line) {
  const std::vector<std::string> cells = tunable_op_cells(line);
  return cells.size() >= 2 && cells[0] == "validator";
}

bool is_tunable_op(std::string_view line) {
  return is_tunable_op_validator(line) || is_tunable_op_record(tunable_op_cells(line));
}

ListedShape parse_tunable_op(std::string_view line) {
  const std::vector<std::string> cells = tunable_op_cells(line);
  if (!is_tunable_op_record(cells)) bad_input("not a TunableOp record");
  const size_t mark = cells[0].find(kTunableOpMark);
  const std::string kind = cells[0].substr(0, mark);
  std::string types = cells[0].substr(mark + kTunableOpMark.size());
  types = types.substr(0, types.rfind('_'));

  const std::vector<std::string_view> signature = split_at(cells[1], '_');
  if (signature.size() < 4) bad_input("the signature is not of the form tn_M_N_K");
  if (signature[0] != "tn" && signature[0] != "nn")
    bad_input("only TN and NN products are forward linear layers; NT and TT are not");

  // BLAS is column-major and takes the weights first, so its m is our N and its n our M.
  ListedShape shape{
      .name = "",
      .m = signature_size(signature[2]),
      .fields = {{"op", "gemm"}, {"n", signature_size(signature[1])}, {"k", signature_size(signature[3])}}};
  if (signature[0] == "nn")
    shape.remark = "NN keeps its weights as [K,N]; they are tuned as gemmsmith takes them, [N,K]";
  if (kind == "scaledgemm") {
    set_scaled_formats(shape.fields, types, signature);
    return shape;
  }
  shape.fields.set("weights", format_of_dtype(types));
  set_model_format(shape.fields, shape.fields.text("weights"));
  if (kind == "gemmandbias") {
    shape.fields.set("bias", "channel");
  } else if (kind == "gemmstridedbatched") {
    shape.fields.set("batch", signature_size(signature_value(signature, "b")));
  } else if (kind != "gemm") {
    bad_input("the operation \"{:.40}\" is unknown", kind);
  }
  return shape;
}

}  // namespace gs
