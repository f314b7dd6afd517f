#include "runtime/ops/gemm/pack/packing.h"

#include <array>
#include <cstring>

#include <utility>
#include "kernels/pack/pack_job.h"
#include "runtime/base/error.h"
#include "runtime/device/auxiliary.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/words.h"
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
  const Format scales = word_field(given, "scale_format", is_transposed ? Format::kFp16 : spec.activations);
  if (scales != spec.activations) {
    fail(ErrorKind::kUnsupported,
         "the scales are {0}, but the activations {1}, and converting them would round; prepare with {0} activations, "
         "or convert the scales yourself and set \"scale_format\" to {1}",
         word_of(scales), word_of(spec.activations));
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
  if (zero_batch_bytes > 0) check.input("zeros", {std::exchange(source.zeros, nullptr), spec.batch * zero_batch_bytes});
  check_weights_apart(check, spec, source, kPackNames);
  check.input("group_index", Region::array(args.group_index, spec.k));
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
    constexpr const char* kIsFp4 = "it is for int4, and these weights are FP4";
    check_unused("source", source != PackSource::kPlain, kIsFp4);
    check_unused("zeros", args.zeros != nullptr, kIsFp4);
    check_unused("group_index", args.group_index != nullptr, kIsFp4);
  }
  check_optional_pointer("group_index", args.group_index, sizeof(int32_t));
  check_optional_pointer("status", args.status, sizeof(uint32_t));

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
          .status = args.status};
}

void start_packing(Device& device, const DeviceDescription& limits, const PackJob& job, Stream stream) {
  if (limits.is_host()) return pack_on_host(device, job);
  const Kernel& kernel = support_kernel(device.catalog(), "pack");
  Plan plan;
  plan.add({.kernel = &kernel,
            .grid = {.x = capped_grid(ceil_div(job.count(), kernel.threads), kernel.threads, limits.limits)},
            .block = {.x = kernel.threads}});
  device.launch(approve_and_load(device, limits, plan, "packing").launches()[0], job,
                {.stream = stream, .overlap = false});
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

void refuse_flagged_weights(const GemmSpec& spec, PackSource source, uint32_t flags) {
  if ((flags & kFlagBadIndex) != 0) {
    fail(ErrorKind::kUnsupported,
         "\"group_index\" is not k / {}: act-order (desc_act) checkpoints are not supported; sort the weights by group "
         "along K, and permute the activations to match",
         block_length(spec));
  }
  if ((flags & kFlagZeroPoint) != 0) {
    bad_input("a zero point is not 8 although the problem has no zero_points: {}prepare it with \"zero_points\"",
              remedy_for_zero_points(source));
  }
  if ((flags & kFlagBadScale) != 0 && spec.weights == Format::kInt4) {
    bad_input("a scale is not finite or makes a weight overflow {}{}", word_of(spec.activations),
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

}  // namespace

int64_t packed_bytes(const GemmSpec& spec) {
  if (spec.layout != Layout::kPacked) {
    bad_input("there is nothing to pack: this problem reads its {} weights in the plain layout", word_of(spec.weights));
  }
  return spec.batch * packed_layout_of(spec).bytes();
}

void pack_weights(Device& device, const DeviceDescription& limits, const GemmSpec& spec,
                  const gemmsmith_pack_args& args, void* packed, Stream stream) {
  PackJob job = pack_job_of(spec, args, packed);
  if (job.status != nullptr) return start_packing(device, limits, job, stream);

  uint32_t flags = 0;
  const Memory status = device.allocate(sizeof flags);
  job.status = reinterpret_cast<uint32_t*>(status.get());
  job.zero_point_flag = kFlagZeroPoint;
  device.fill(job.status, 0, sizeof flags, stream);
  start_packing(device, limits, job, stream);
  device.download(&flags, job.status, sizeof flags, stream);
  refuse_flagged_weights(spec, job.weights.source, flags);
}

}  // namespace gs
