// A permute as workloads and caches know it: by its sizes, and not by its lists.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/args/formats.h"
#include "runtime/base/fields.h"
#include "runtime/ops/permute/routes.h"
#include "runtime/tactic/problem.h"

namespace gs {

struct PermuteSpec {
  int64_t features = 1;
  int64_t width = 1;
  Format format = Format::kFp32;
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t repeats = 0;
  bool backward = false;

  int element_bytes() const { return bits_of(format) / 8; }
};

std::span<const FieldHelp> permute_field_help();
PermuteSpec permute_spec_of(const Fields& fields);
Fields fields_of(const PermuteSpec& spec);
Fields key_of(const PermuteSpec& spec);

// The sizes of these forward routes. The width is the mean, moved to the nearest with the same granule, so that the
// same tactics take both.
Fields sizes_of(const Routes& routes);

// Forward routes of these sizes, for tuning: a seeded shuffle.
Routes sample_routes(const PermuteSpec& spec);

}  // namespace gs
