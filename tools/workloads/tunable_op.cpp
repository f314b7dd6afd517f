#include "tools/workloads/tunable_op.h"

#include <map>
#include <span>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/csv.h"
#include "tools/workloads/dtypes.h"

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

int64_t signature_size(std::string_view part) {
  try {
    return size_from_cell(part, ',');
  } catch (const Error& error) {
    bad_input("a size in the signature {}", error.what());
  }
}

// Cuts at underscores, but for those within a type's name: float8_e4m3fn and float4_e2m1fn_x2 stay whole.
std::vector<std::string> signature_parts(std::string_view text) {
  std::vector<std::string> parts;
  for (const std::string_view part : split_at(text, '_')) {
    if (!parts.empty() && (parts.back() == "float8" || parts.back() == "float4" || part == "x2")) {
      parts.back().append("_").append(part);
    } else {
      parts.emplace_back(part);
    }
  }
  return parts;
}

// What follows the sizes in a signature such as tn_8_4_2_B_16_ld_2_2_8_bias_None, as names and values.
class SignatureOptions {
 public:
  explicit SignatureOptions(std::span<const std::string> parts) {
    for (size_t i = 0; i < parts.size();) {
      const std::string& name = parts[i++];
      if (!lists_word("ld a b c as bs ast bst dscale fast rw bias act", name) || i == parts.size()) {
        has_unknown_ = true;
        continue;
      }
      values_[name] = parts[i];
      i += name == "ld" ? 3 : 1;
    }
  }

  // Empty if it is missing.
  std::string operator[](const std::string& name) const { return values_.contains(name) ? values_.at(name) : ""; }
  bool has_unknown() const { return has_unknown_; }

 private:
  std::map<std::string, std::string> values_;
  bool has_unknown_ = false;
};

// By the number of PyTorch's ScalingType: tensor, row, 1x16, 1x32, 1x128 and 128x128.
std::string scaled_format(std::string_view dtype, std::string_view scaling, bool is_weights) {
  if (dtype.starts_with("float4")) {
    if (scaling == "2") return "nvfp4";
    if (scaling == "3") return "mxfp4";
  } else if (format_of_dtype(dtype) == "fp8") {
    if (scaling == "0") return "fp8";
    if (scaling == "1") return "fp8_row";
    if (scaling == "3") return "mxfp8";
    if (scaling == (is_weights ? "5" : "4")) return "fp8_block";
  }
  bad_input("{} of type {:.40} with scaling type {:.10} are not a format that gemmsmith computes",
            is_weights ? "weights" : "activations", dtype, scaling);
}

// `types` names the weights, the activations and the output. Older releases say only whether scales are per row.
void set_scaled_formats(Fields& fields, const std::vector<std::string>& types, const SignatureOptions& options) {
  if (types.size() != 3) bad_input("a scaled product must name its two inputs and its output");
  const auto scaling = [&](const std::string& name) {
    if (!options[name].empty()) return options[name];
    return options["rw"].empty() ? "0" : options["rw"];
  };
  fields.set("weights", scaled_format(types[0], scaling("ast"), true));
  fields.set("activations", scaled_format(types[1], scaling("bst"), false));
  fields.set("output", format_of_dtype(types[2]));
}

void set_tunable_op_epilogue(Fields& fields, bool has_bias_by_default, const SignatureOptions& options) {
  const std::string bias = options["bias"];
  if (bias.empty() ? has_bias_by_default : bias != "none") fields.set("bias", "channel");
  if (!bias.empty() && bias != "none") fields.set("bias_format", format_of_dtype(bias));
  // The GELU of cuBLASLt's epilogue, which PyTorch calls here, is the tanh form.
  const std::string activation = options["act"];
  if (!activation.empty() && activation != "none")
    fields.set("nonlinearity", activation == "gelu" ? "gelu_tanh" : activation);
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

  const std::vector<std::string> signature = signature_parts(cells[1]);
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
  const SignatureOptions options({signature.begin() + 4, signature.end()});
  if (options.has_unknown()) shape.remark = "the signature has parts of unknown meaning, which are ignored";
  if (kind == "scaledgemm") {
    set_scaled_formats(shape.fields, signature_parts(types), options);
  } else if (lists_word("gemm gemmandbias gemmstridedbatched", kind)) {
    shape.fields.set("weights", format_of_dtype(types));
    set_model_format(shape.fields, shape.fields.text("weights"));
    if (!options["c"].empty()) shape.fields.set("output", format_of_dtype(options["c"]));
    if (kind == "gemmstridedbatched") shape.fields.set("batch", signature_size(options["b"]));
  } else {
    bad_input("the operation \"{:.40}\" is unknown", kind);
  }
  set_tunable_op_epilogue(shape.fields, kind == "gemmandbias", options);
  return shape;
}

}  // namespace gs
