#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "runtime/base/fields.h"
#include "runtime/device/catalog.h"
#include "runtime/hardware/device_description.h"
#include "runtime/tactic/fixture.h"
#include "runtime/tactic/tactic.h"

namespace gs {

// What planning sees: a real or a described device, and its kernels. Both outlive the tactics made for them.
struct Target {
  const DeviceDescription& device;
  const Catalog& catalog;
};

// The least that a problem must move and compute, for the floor and for timing.
struct Work {
  double bytes = 0;
  double cold_bytes = 0;  // of one copy of what timing rotates: the weights
  double flops = 0;
  double rate_factor = 1;  // 2 for FP8 products
};

// An operation with its sizes, formats, layouts and epilogue, for any M. Immutable; it outlives its tactics.
class Problem {
 public:
  virtual ~Problem() = default;

  // "op" first, then every field but "m" and "name", defaults filled in. make_problem gives the same problem back.
  virtual Fields fields() const = 0;

  // The fields that decide which tactic is right and fastest: the cache's key. Optional ones are left out at their
  // defaults, so that a later release's new field leaves old keys valid.
  virtual Fields key() const = 0;

  // Fields outside the key that choose the data to time it on, unless they are at their defaults.
  virtual Fields traffic() const { return {}; }

  // Throws bad input if a size at this M would overflow.
  virtual void check_m(int64_t m) const = 0;

  virtual Work work(int64_t m) const = 0;

  // Workspace beyond what the plans need, with which a call can copy operands that turn out misaligned.
  virtual int64_t spare_workspace_bytes(int64_t /*max_m*/) const { return 0; }

  // Every tactic for these formats, whether or not its plan would be accepted. Needs no live device.
  virtual Tactics tactics(const Target& target) const = 0;

  // Further candidates that only a live device can name: cuBLASLt's algorithms for this M.
  virtual Tactics discover_tactics(Device& /*device*/, int64_t /*m*/) const { return {}; }

  // A tactic of either list by its name, or null.
  virtual std::unique_ptr<Tactic> tactic_named(const Target& target, std::string_view name) const;

  // What cuBLASLt is timed on for comparison: this problem, its BF16 twin, or null where it has no counterpart.
  virtual std::unique_ptr<Problem> vendor_baseline() const { return nullptr; }

  // Null for an exact fixture of a problem that cannot be exact.
  virtual std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const = 0;
};

enum class FieldType { kFlag, kInteger, kNumber, kWord };

// What the command line, workloads and bindings know of a problem's field.
struct FieldHelp {
  std::string_view name;  // as a flag, with hyphens for underscores
  std::string_view meaning;
  FieldType type;
  std::span<const std::string_view> words;
  bool is_required;
  bool is_epilogue;  // it leaves the main loop as it is
};

// One row of the table of operations, the only place that names them.
struct Operation {
  std::string_view name;
  std::span<const FieldHelp> fields;  // all but "op", "m" and "name"
  std::unique_ptr<Problem> (*make)(const Fields& fields);
  bool is_given_by_fields = true;  // otherwise they give only its sizes, which is enough to tune
};

std::span<const Operation> operations();

// The one that "op" names, by default "gemm". Throws bad input for an unknown one.
const Operation& operation_of(const Fields& fields);

// From a workload's fields, without "m" and "name"; "op" defaults to "gemm". Throws bad input for an unknown operation
// or field, and unsupported, with the nearest supported combination, for what cannot be computed.
std::unique_ptr<Problem> make_problem(const Fields& fields);

double floor_us(const Work& work, const DeviceDescription& device);

}  // namespace gs
