// Permutes on the CPU. A task takes a few rows of a stretch of the table, and copies adjacent granules together.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kernels/formats/scalar.h"
#include "runtime/ops/permute/tactics.h"

namespace gs {
namespace {

constexpr int64_t kHostStretchBytes = 16384;

class HostStretch {
 public:
  HostStretch(const PermuteArgs& args, int64_t first_row, int64_t rows)
      : args_(args), first_row_(first_row), end_row_(std::min(first_row + rows, args.m)) {}

  void move(int64_t begin, int64_t end) const {
    while (begin < end) {
      const PermuteEntry entry = args_.table[begin];
      int64_t count = 1;
      while (begin + count < end && continues(entry, count, args_.table[begin + count])) ++count;
      for (int64_t row = first_row_; row < end_row_; ++row) {
        void* to = place(args_.operands.destinations[entry.destination()], row, begin);
        const auto bytes = static_cast<size_t>(count << args_.granule_bytes_log2);
        switch (entry.kind()) {
          case Kind::kCopy: std::memcpy(to, source_of(entry, row), bytes); break;
          case Kind::kSum: add_up(args_.table + entry.index(), row, to); break;
          default: std::memset(to, 0, bytes);
        }
      }
      begin += count;
    }
  }

 private:
  using Kind = PermuteEntry::Kind;

  static bool continues(PermuteEntry first, int64_t count, PermuteEntry next) {
    return first.kind() == Kind::kCopy && next.kind() == Kind::kCopy && next.source() == first.source() &&
           next.destination() == first.destination() && next.index() == first.index() + count;
  }

  void* place(const PermuteTensor& tensor, int64_t row, int64_t granule) const {
    return reinterpret_cast<void*>(tensor.address + row * tensor.stride_bytes + (granule << args_.granule_bytes_log2));
  }

  const void* source_of(PermuteEntry entry, int64_t row) const {
    return place(args_.operands.sources[entry.source()], row, entry.index());
  }

  void add_up(const PermuteEntry* terms, int64_t row, void* to) const {
    const int64_t columns = (int64_t{8} << args_.granule_bytes_log2) / bits_of(args_.format);
    for (int64_t column = 0; column < columns; ++column) {
      const PermuteEntry* term = terms;
      float sum = load_as_float(source_of(*term, row), args_.format, column);
      while (term->kind() == Kind::kTerm) sum += load_as_float(source_of(*++term, row), args_.format, column);
      store_from_float(to, args_.format, column, sum);
    }
  }

  const PermuteArgs& args_;
  int64_t first_row_;
  int64_t end_row_;
};

class HostPermuteTactic final : public PermuteTactic {
 public:
  HostPermuteTactic(const PermuteProblem& problem, std::shared_ptr<Memory> table, const DeviceDescription& device,
                    int rows)
      : PermuteTactic({.name = fmt::format("host_m{}", rows), .backend = Backend::kHost}, problem, std::move(table)),
        device_(device),
        rows_(rows),
        granules_(problem.row_bytes() / problem.granule_bytes()),
        stretch_(ceil_div(kHostStretchBytes, problem.granule_bytes())) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    steps.compute([&] { return time_us(call.m); }, [&](Device& device) { permute(call, device); });
    return Verdict::accept();
  }

 private:
  double time_us(int64_t m) const {
    constexpr double kEntryUs = 1e-3;
    const auto tasks = static_cast<double>(std::max<int64_t>(task_count(m), 1));
    const double all_us = floor_us(problem().work(m), device_) * device_.sm_count + tasks * stretch_ * kEntryUs;
    return all_us / std::min<double>(tasks, device_.sm_count);
  }

  void permute(const Call& call, Device& device) const {
    const PermuteArgs args = arguments(call);
    const int64_t stretches = ceil_div(granules_, stretch_);
    device.parallel_for(task_count(call.m), [&](int64_t index) {
      const int64_t begin = index % stretches * stretch_;
      HostStretch(args, index / stretches * rows_, rows_).move(begin, std::min(begin + stretch_, granules_));
    });
  }

  int64_t task_count(int64_t m) const { return ceil_div(m, rows_) * ceil_div(granules_, stretch_); }

  const DeviceDescription& device_;
  int64_t rows_;
  int64_t granules_;
  int64_t stretch_;  // in granules
};

}  // namespace

Tactics host_permute_tactics(const PermuteProblem& problem, const Target& target) {
  const auto table = std::make_shared<Memory>();
  Tactics tactics;
  for (const int rows : {2, 16}) {
    tactics.push_back(std::make_unique<HostPermuteTactic>(problem, table, target.device, rows));
  }
  return tactics;
}

}  // namespace gs
