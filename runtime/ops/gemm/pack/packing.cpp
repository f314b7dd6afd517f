#include "runtime/ops/gemm/pack/packing.h"

#include <array>
#include <cstring>

#include <utility>

#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/gemm/pack/jobs.h"
#include "runtime/ops/gemm/spec/memory.h"

namespace gs {
namespace {

constexpr MatrixNames kPackNames = {"codes", "scales", "zeros", "code_stride", "code_batch_stride", "scale_stride"};
constexpr std::array<std::string_view, 5> kPackSourceNames = {"plain", "compressed-tensors", "GPTQ", "GPTQ", "AWQ"};

void check_int4_source(const GemmSpec& spec, const gemmsmith_pack_args& args, PackSource source,
                       std::string_view source_name) {
  const bool is_transposed = source != PackSource::kPlain && source != PackSource::kCompressedTensors;
  Fields given;
  set_word_if_given<Format>(given, "scale_format", args.scale_format);
  const Format scales = word_field(given, "scale_format", is_transposed ? Format::kFp16 : spec.scale_format);
  if (scales != spec.scale_format) {
    fail(ErrorKind::kUnsupported,
         "the scales are {0}, but the problem's are {1}, and converting them would round; prepare it with {2}",
         word_of(scales), word_of(spec.scale_format),
         scales == Format::kFp16 ? "a \"scale_format\" of fp16" : "bf16 activations and scales");
  }
  if (source == PackSource::kPlain) return;
  check_unused("a stride", (args.code_stride | args.scale_stride | args.code_batch_stride) != 0,
               "strides are for plain sources alone");
  if (!is_transposed) return;
  if (spec.n % 8 != 0) bad_input("\"n\" is {}, but {} stores 8 rows to a word", spec.n, source_name);
  // These checkpoints have zero points even when symmetric, and only they show whether all are 8.
  if (spec.k > 0) check_pointer("zeros", args.zeros, 1);
}

// `zero_batch_bytes` is 0 for zero points that are laid out as the scales.
void check_source_apart(const GemmSpec& spec, const gemmsmith_pack_args& args, Matrix source, int64_t zero_batch_bytes,
                        const void* packed) {
  OverlapCheck check;
  check.output("status", Region::array(args.status));
  check.output("packed", {packed, packed_bytes(spec)});
  check.output("input_order", Region::array(args.input_order, spec.batch * spec.k));
  if (zero_batch_bytes > 0) check.input("zeros", {std::exchange(source.zeros, nullptr), spec.batch * zero_batch_bytes});
  check_weights_apart(check, spec, source, kPackNames);
  check.input("group_index", Region::array(args.group_index, spec.batch * spec.k));
}

PackJob pack_job_of(const GemmSpec& spec, const gemmsmith_pack_args& args, void* packed) {
  if (packed_bytes(spec) > 0) check_pointer("packed", packed, 16);
  int source_index = 0;
  std::memcpy(&source_index, &args.source, sizeof source_index);
  const std::string source_name = word_at(kPackSourceNames, source_index, "source");
  const auto source = static_cast<PackSource>(source_index);
  if (has_groups(spec.weights)) {
    check_int4_source(spec, args, source, source_name);
  } else {
    const char* because =
        spec.is_lossless() ? "it is for int4, and these weights are bf16" : "it is for int4, and these weights are FP4";
    check_unused("source", source != PackSource::kPlain, because);
    check_unused("zeros", args.zeros != nullptr, because);
    check_unused("group_index", args.group_index != nullptr, because);
  }
  check_optional_pointer("group_index", args.group_index, sizeof(int32_t));
  check_optional_pointer("status", args.status, sizeof(uint32_t));
  if (args.input_order != nullptr) checked_input_order(spec, "input_order", args.input_order);

  Matrix given = {};
  given.data = args.codes;
  given.scales = args.scales;
  given.zeros = static_cast<const uint8_t*>(args.zeros);
  given.row_stride = args.code_stride;
  given.batch_stride = args.code_batch_stride;
  given.scale_stride = args.scale_stride;
  const Matrix matrix = plain_weights(spec, given, kPackNames);
  const int64_t zero_batch_bytes = ceil_div(spec.n, 8) * matrix.scale_stride * 4;
  check_source_apart(spec, args, matrix, source == PackSource::kPlain ? 0 : zero_batch_bytes, packed);
  return {.layout = packed_layout_of(spec),
          .weights = {matrix, source, spec.n, zero_batch_bytes},
          .group_index = args.group_index,
          .batch = spec.batch,
          .packed = static_cast<uint8_t*>(packed),
          .status = args.status,
          .input_order = args.input_order};
}

// Checkpoints do get the version of GPTQ wrong, which puts every zero point off by one.
std::string_view remedy_for_zero_points(PackSource source) {
  if (source == PackSource::kGptq) {
    return "symmetric GPTQ v1 stores 7s, so if these are 8s it is v2 and \"source\" must be gptq_v2; otherwise ";
  }
  if (source == PackSource::kGptqV2) {
    return "symmetric GPTQ v2 stores 8s, so if these are 7s it is v1 and \"source\" must be gptq; otherwise ";
  }
  return "";
}

void refuse_flagged_weights(const GemmSpec& spec, const PackJob& job, uint32_t flags) {
  const PackSource source = job.weights.source;
  if ((flags & kFlagNotFinite) != 0) {
    fail(ErrorKind::kUnsupported,
         "a bf16 weight is NaN or infinite, and only finite ones are packed; use the plain layout");
  }
  if ((flags & kFlagWeightRange) != 0) {
    fail(ErrorKind::kUnsupported,
         "the bf16 weights span too many exponents to be packed: more than {} of their blocks of 16 x {} have over {} "
         "weights that are 2^14 times larger or smaller than the others of their row; use the plain layout",
         packed_layout_of(spec).spill_slots(), kPackedK, Lossless::kPatches);
  }
  if ((flags & kFlagBadIndex) != 0 && job.input_order != nullptr) {
    bad_input("\"group_index\" must give {} columns to each group, and what is left to the last", block_length(spec));
  }
  if ((flags & kFlagBadIndex) != 0) {
    fail(
        ErrorKind::kUnsupported,
        "\"group_index\" is not k / {}, so this is an act-order (desc_act) checkpoint; prepare with \"act_order\", and "
        "pack with \"input_order\"",
        block_length(spec));
  }
  if ((flags & kFlagZeroPoint) != 0) {
    bad_input("a zero point is not 8 although the problem has no zero_points: {}prepare it with \"zero_points\"",
              remedy_for_zero_points(source));
  }
  if ((flags & kFlagBadScale) != 0 && spec.weights == Format::kInt4) {
    bad_input("a scale is not finite or makes a weight overflow {}{}", word_of(job.layout.format.type),
              spec.zero_points && source == PackSource::kPlain ? ", or a zero point is above 16" : "");
  }
  if ((flags & kFlagBadScale) != 0) {
    bad_input("a block scale of the {} weights is NaN{}", word_of(spec.weights),
              spec.weights == Format::kNvfp4 ? " or negative" : "");
  }
  if ((flags & kFlagScaleRange) != 0) {
    fail(ErrorKind::kUnsupported, "one row's mxfp4 scales lie further apart than {} holds exactly; use {}",
         word_of(packed_layout_of(spec).format.type),
         spec.activations == Format::kFp16 ? "bf16 activations or the plain layout" : "the plain layout");
  }
}

void start_packing(Device& device, const DeviceDescription& limits, const PackJob& job, Exceptions exceptions,
                   Stream stream) {
  const Matrix& plain = job.weights.matrix;
  if (plain.format != Format::kBf16) return start_job(device, limits, job, stream);
  const LosslessPackJob lossless = {{job.layout, job.batch, static_cast<const uint16_t*>(plain.data), plain.row_stride,
                                     plain.batch_stride, job.packed},
                                    job.status,
                                    {},
                                    exceptions == Exceptions::kAlsoInvented ? 1 : 0};
  start_job(device, limits, lossless, stream);
}

}  // namespace

int64_t packed_bytes(const GemmSpec& spec) {
  if (spec.layout != Layout::kPacked) {
    bad_input("there is nothing to pack: this problem reads its {} weights in the plain layout", word_of(spec.weights));
  }
  return spec.batch * packed_layout_of(spec).bytes();
}

void pack_weights(Device& device, const DeviceDescription& limits, const GemmSpec& spec,
                  const gemmsmith_pack_args& args, void* packed, Stream stream, Exceptions exceptions) {
  PackJob job = pack_job_of(spec, args, packed);
  if (job.status != nullptr) return start_packing(device, limits, job, exceptions, stream);

  uint32_t flags = 0;
  const Memory status = device.allocate(sizeof flags);
  job.status = reinterpret_cast<uint32_t*>(status.get());
  job.zero_point_flag = kFlagZeroPoint;
  device.fill(job.status, 0, sizeof flags, stream);
  start_packing(device, limits, job, exceptions, stream);
  device.download(&flags, job.status, sizeof flags, stream);
  refuse_flagged_weights(spec, job, flags);
}

void unpack_weights(Device& device, const GemmSpec& spec, const void* packed, const gemmsmith_unpack_args& args,
                    Stream stream) {
  const int64_t bytes = packed_bytes(spec);
  if (!spec.is_lossless()) {
    fail(ErrorKind::kUnsupported, "only bf16 weights can be unpacked, and these are {}", word_of(spec.weights));
  }
  check_pointer("packed", packed, 16);
  (spec.k > 0 ? check_pointer : check_optional_pointer)("weights", args.weights, sizeof(uint16_t));
  const Strides strides = resolve_strides({"weight_stride",
                                           "weight_batch_stride",
                                           {args.weight_stride, args.weight_batch_stride},
                                           spec.batch,
                                           spec.n,
                                           spec.k,
                                           16,
                                           true});
  OverlapCheck check;
  check.output("weights", Region::of(args.weights, 16, spec.k, {spec.n, strides.row}, {spec.batch, strides.batch}));
  check.input("packed", {packed, bytes});
  const LosslessUnpackJob job = {{packed_layout_of(spec), spec.batch, static_cast<uint16_t*>(args.weights), strides.row,
                                  strides.batch, static_cast<const uint8_t*>(packed)}};
  start_job(device, device.description(), job, stream);
}

}  // namespace gs
