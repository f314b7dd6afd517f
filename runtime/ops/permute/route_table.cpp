#include "runtime/ops/permute/route_table.h"

#include <numeric>

namespace gs {
namespace {

// Calls `visit(segment, source granule, table index)` for each granule that moves, in the segments' order.
template <class Visit>
void for_each_moved_granule(const Routes& routes, int64_t granule, const Visit& visit) {
  std::vector<int64_t> starts(routes.destination_widths.size());
  std::exclusive_scan(routes.destination_widths.begin(), routes.destination_widths.end(), starts.begin(), int64_t{0});
  for (const Segment& segment : routes.segments) {
    const int64_t from = segment.source_offset / granule;
    const int64_t to = (starts[segment.destination] + segment.destination_offset) / granule;
    for (int64_t i = 0; i < segment.length / granule; ++i) visit(segment, from + i, to + i);
  }
}

}  // namespace

std::vector<PermuteEntry> route_table(const Routes& routes, int64_t granule) {
  using Kind = PermuteEntry::Kind;
  std::vector<PermuteEntry> table;
  for (int destination = 0; destination < std::ssize(routes.destination_widths); ++destination) {
    table.insert(table.end(), routes.destination_widths[destination] / granule, {Kind::kZero, 0, destination, 0});
  }

  std::vector<int64_t> terms(table.size());
  for_each_moved_granule(routes, granule, [&](const Segment&, int64_t, int64_t to) { ++terms[to]; });

  int64_t size = std::ssize(table);
  for (size_t to = 0; to < terms.size(); ++to) {
    if (terms[to] < 2) continue;
    table[to] = {Kind::kSum, 0, table[to].destination(), size};
    size += terms[to];
  }
  table.resize(size);

  std::vector<int64_t> placed(terms.size());
  for_each_moved_granule(routes, granule, [&](const Segment& segment, int64_t from, int64_t to) {
    const bool is_last = ++placed[to] == terms[to];
    const int64_t slot = terms[to] == 1 ? to : table[to].index() + placed[to] - 1;
    table[slot] = {is_last ? Kind::kCopy : Kind::kTerm, segment.source, segment.destination, from};
  });
  return table;
}

}  // namespace gs
