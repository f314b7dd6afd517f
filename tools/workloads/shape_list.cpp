#include "tools/workloads/shape_list.h"

#include <algorithm>
#include <set>

#include "runtime/base/error.h"
#include "runtime/cache/cache.h"
#include "runtime/tactic/bucket_ends.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/csv.h"
#include "tools/workloads/shape_table.h"
#include "tools/workloads/source.h"
#include "tools/workloads/tunable_op.h"

namespace gs {
namespace {

// Merges rows into problems, and keeps count of what became of each.
class ShapeCollector {
 public:
  explicit ShapeCollector(std::string_view source) : source_(source) {}

  template <class Read>
  void read_row(const LineReader& lines, Read read) {
    if (lines.is_comment()) {
      ++comments_;
      return;
    }
    ++rows_;
    try {
      if (lines.has_open_quote()) bad_input("a quote is not closed");
      add(read());
    } catch (const Error& error) {
      tally(skipped_, error.what(), lines);
      return;
    }
    if (!remark_.empty()) tally(remarked_, remark_, lines);
    if (workload_.items.size() > kMaxWorkItems)
      bad_input("{} has more than the limit of {} problems", source_, kMaxWorkItems);
  }

  void note(std::string_view text) {
    if (noted_.emplace(text).second) workload_.notes.push_back(fmt::format("{}: {}", source_, text));
  }

  Workload finish() {
    int64_t skipped = 0;
    std::string causes;
    for (const Tally& cause : skipped_) {
      skipped += cause.count;
      note(describe("skipped", cause));
      causes += "\n  " + describe("skipped", cause);
    }
    if (workload_.items.empty()) bad_input("{} has no row that can be used{}", source_, causes);
    for (const Tally& remark : remarked_) note(describe("in", remark));
    if (comments_ > 0) note(fmt::format("rows that start with # and so are comments: {}", comments_));
    note(fmt::format("rows read: {}, skipped: {}; merged into problems: {}, buckets: {}", rows_ - skipped, skipped,
                     workload_.items.size(), buckets_.size()));
    return std::move(workload_);
  }

 private:
  struct Tally {
    std::string cause;
    int64_t count;
    int64_t first_line;
    std::string first_text;
  };

  // Each default bucket keeps the largest M seen in it.
  void add(ListedShape shape) {
    remark_ = shape.remark;
    const auto [place, is_new] = index_.try_emplace({sort_key(shape.fields), shape.name}, workload_.items.size());
    if (is_new) workload_.items.push_back({std::move(shape.name), std::move(shape.fields), {}});
    WorkItem& item = workload_.items[place->second];
    constexpr int64_t kPastLastPower = (int64_t{1} << 62) + 1;  // all M from here on share a bucket
    const int64_t end = std::min(folded_m(item.fields, shape.m), kPastLastPower);
    const auto [bucket, is_first] = buckets_.try_emplace({place->second, end}, item.m.size());
    if (is_first) item.m.push_back(shape.m);
    item.m[bucket->second] = std::max(item.m[bucket->second], shape.m);
  }

  static void tally(std::vector<Tally>& tallies, std::string_view cause, const LineReader& lines) {
    constexpr size_t kMaxCauses = 20;
    const auto find = [&] {
      return std::find_if(tallies.begin(), tallies.end(), [&](const Tally& known) { return known.cause == cause; });
    };
    if (tallies.size() >= kMaxCauses && find() == tallies.end()) cause = "other causes";
    if (const auto known = find(); known != tallies.end()) {
      ++known->count;
    } else {
      tallies.push_back({std::string(cause), 1, lines.number(), std::string(lines.line().substr(0, 100))});
    }
  }

  std::string describe(std::string_view verb, const Tally& tally) const {
    return fmt::format("{} {} of {} rows: {} (first on line {}: {})", verb, tally.count, rows_, tally.cause,
                       tally.first_line, tally.first_text);
  }

  std::string_view source_;
  Workload workload_;
  std::map<std::pair<std::string, std::string>, size_t> index_;
  std::map<std::pair<size_t, int64_t>, size_t> buckets_;  // from an item and a bucket's end, to a place in its `m`
  std::set<std::string> noted_;
  int64_t rows_ = 0;
  int64_t comments_ = 0;
  std::string_view remark_;
  std::vector<Tally> skipped_;
  std::vector<Tally> remarked_;
};

Workload read_tunable_ops(LineReader& lines, std::string_view source) {
  ShapeCollector collector(source);
  do {
    if (!is_tunable_op_validator(lines.line()))
      collector.read_row(lines, [&] { return parse_tunable_op(lines.line()); });
  } while (lines.next());
  return collector.finish();
}

// A comment can be a header, as NumPy writes one, only directly above rows.
std::optional<ShapeTable> header_at(const LineReader& lines, std::string_view source) {
  if (lines.line().find_first_of("kK") == std::string_view::npos) return std::nullopt;  // spares most rows the parsing
  if (lines.is_comment()) {
    LineReader below = lines;
    if (!below.next() || below.is_comment() || ShapeTable::from_header(below.line(), source)) return std::nullopt;
  }
  return ShapeTable::from_header(lines.line(), source);
}

// Lists that were joined have a header each, and their columns may differ.
Workload read_shape_table(LineReader& lines, std::string_view source) {
  ShapeCollector collector(source);
  std::optional<ShapeTable> table;
  do {
    if (auto next = header_at(lines, source)) {
      table = std::move(next);
      if (lines.is_comment())
        collector.note(fmt::format("the comment \"{:.100}\" is read as a header", trim_blanks(lines.line())));
      for (const std::string& note : table->notes()) collector.note(note);
    } else {
      collector.read_row(lines, [&] { return table.value().parse_row(lines.line()); });
    }
  } while (lines.next());
  return collector.finish();
}

}  // namespace

Workload parse_shape_list(std::string_view text, std::string_view source) {
  constexpr int kMaxTitleRows = 100;
  LineReader lines(text);
  std::string_view first_row;
  for (int row = 0; row < kMaxTitleRows && lines.next(); row += lines.is_comment() ? 0 : 1) {
    if (first_row.empty()) first_row = lines.line().substr(0, 100);
    if (!lines.is_comment() && is_tunable_op(lines.line())) return read_tunable_ops(lines, source);
    if (header_at(lines, source)) return read_shape_table(lines, source);
  }
  bad_input(
      "{} is no JSON workload, model config or TunableOp file, and no header in its first {} rows names the columns M, "
      "N and K (or token, model_dim, inter_dim, expert and topk). It begins: {}",
      source, kMaxTitleRows, first_row);
}

}  // namespace gs
