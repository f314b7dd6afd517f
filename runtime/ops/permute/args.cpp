#include "runtime/ops/permute/args.h"

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/overlap.h"

namespace gs {
namespace {

// The sources or the destinations of a call.
struct PermuteSide {
  const char* name;
  const std::vector<int64_t>& widths;
  int element_bytes;
  PermuteTensor* tensors;

  void read(const void* const* pointers, size_t count, const int64_t* strides, int64_t m) const {
    if (count != widths.size()) {
      bad_input("\"{}_count\" is {}, but this permute has {} of them", name, count, widths.size());
    }
    if (pointers == nullptr) bad_input("\"{}s\" is null", name);
    for (size_t i = 0; i < count; ++i) {
      if (widths[i] > 0) tensors[i] = checked(i, pointers[i], strides == nullptr ? 0 : strides[i], m);
    }
  }

  PermuteTensor checked(size_t i, const void* pointer, int64_t stride, int64_t m) const {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (pointer == nullptr) bad_input("{}s[{}] is null, but has {} columns", name, i, widths[i]);
    if (address % element_bytes != 0) {
      bad_input("{}s[{}] is at {}, but must be aligned to {} bytes", name, i, pointer, element_bytes);
    }
    if (stride == 0) stride = widths[i];
    if (stride < widths[i]) {
      bad_input("{}_strides[{}] is {}, but a row has {} elements; 0 means dense", name, i, stride, widths[i]);
    }
    if ((Size(m) * stride * element_bytes).overflowed()) {
      bad_input("with {}_strides[{}] at {}, the offsets of {} rows overflow 64 bits", name, i, stride, m);
    }
    return {address, stride * element_bytes};
  }

  Region memory(size_t i, int64_t m) const {
    return Region::of(reinterpret_cast<const void*>(tensors[i].address), 8, widths[i] * element_bytes,
                      {m, tensors[i].stride_bytes});
  }
};

void check_destination_apart(const PermuteSide& written, size_t i, const PermuteSide& other, size_t other_count,
                             int64_t m) {
  const Region destination = written.memory(i, m);
  for (size_t j = 0; j < other_count; ++j) {
    if (destination.overlaps(other.memory(j, m))) {
      bad_input("destinations[{}] overlaps {}s[{}], but a permute cannot work in place", i, other.name, j);
    }
  }
}

}  // namespace

PermuteOperands permute_operands(const PermuteProblem& problem, const gemmsmith_permute_args& args) {
  PermuteOperands operands = {};
  const Routes& routes = problem.routes();
  const int element_bytes = problem.spec().element_bytes();
  const PermuteSide sources = {"source", routes.source_widths, element_bytes, operands.sources};
  const PermuteSide destinations = {"destination", routes.destination_widths, element_bytes, operands.destinations};
  sources.read(args.sources, args.source_count, args.source_strides, args.m);
  destinations.read(args.destinations, args.destination_count, args.destination_strides, args.m);
  for (size_t i = 0; i < args.destination_count; ++i) {
    check_destination_apart(destinations, i, sources, args.source_count, args.m);
    check_destination_apart(destinations, i, destinations, i, args.m);
  }
  return operands;
}

}  // namespace gs
