#include "runtime/cache/cache.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace gs {
namespace {

void append_sortable(std::string& key, std::string_view text) {
  for (const char letter : text) {
    key += letter;
    if (letter == '\0') key += '\2';
  }
  key.append("\0\1", 2);
}

void append_sortable(std::string& key, int64_t number) {
  const uint64_t biased = static_cast<uint64_t>(number) ^ (uint64_t{1} << 63);
  for (int shift = 56; shift >= 0; shift -= 8) key += static_cast<char>(biased >> shift);
}

// JSON does not tell 7 from 7.0, so neither may a key.
std::optional<int64_t> as_whole_number(const Value& value) {
  if (const auto* whole = std::get_if<int64_t>(&value)) return *whole;
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && std::abs(*real) < 0x1p63 && *real == std::trunc(*real)) return static_cast<int64_t>(*real);
  return std::nullopt;
}

void append_sortable_value(std::string& key, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    append_sortable(key += 's', *text);
  } else if (const auto whole = as_whole_number(value)) {
    append_sortable(key += 'i', *whole);
  } else {
    append_sortable(key += 'x', to_text(value));
  }
}

std::string map_key(const CacheKey& key) {
  std::string text;
  append_sortable(text, key.device);
  append_sortable(text, key.sm_count);
  return text + sort_key(key.problem);
}

// By m_max, then newest first. The rest only breaks ties, so that the order of merging does not matter.
bool entry_goes_before(const CacheEntry& a, const CacheEntry& b) {
  const auto rank = [](const CacheEntry& entry) {
    return std::tuple<int64_t, int64_t, bool, int64_t, double, std::string_view, std::string_view>(
        entry.bucket.m_max, -entry.tuned_at, entry.tactic.empty(), entry.bucket.m_min, entry.time_us, entry.tactic,
        entry.fingerprint);
  };
  return rank(a) < rank(b);
}

// A tuning in which nothing could run says too little to cost an older winner its place.
bool replaces(const CacheEntry& newer, const CacheEntry& older) {
  return newer.bucket.covers(older.bucket) && newer.is_of_pin() == older.is_of_pin() &&
         (!newer.tactic.empty() || older.tactic.empty());
}

void insert_entry(std::vector<CacheEntry>& entries, CacheEntry entry) {
  const auto timed_lower = [&](const CacheEntry& other) { return other.bucket.m_max < entry.bucket.m_max; };
  const auto timed_no_higher = [&](const CacheEntry& other) { return other.bucket.m_max <= entry.bucket.m_max; };
  const auto first = std::partition_point(entries.begin(), entries.end(), timed_lower);
  const auto last = std::partition_point(first, entries.end(), timed_no_higher);
  const auto place = std::upper_bound(first, last, entry, entry_goes_before);
  if (std::any_of(first, place, [&](const CacheEntry& newer) { return replaces(newer, entry); })) return;
  const auto index = place - entries.begin();
  entries.erase(std::remove_if(place, last, [&](const CacheEntry& older) { return replaces(entry, older); }), last);
  entries.insert(entries.begin() + index, std::move(entry));
}

void insert_use(std::vector<ProblemUse>& uses, ProblemUse use) {
  const auto by_name = [](const ProblemUse& a, const ProblemUse& b) {
    return std::tie(a.model, a.name) < std::tie(b.model, b.name);
  };
  if (use.model.empty() && use.name.empty()) return;
  const auto place = std::lower_bound(uses.begin(), uses.end(), use, by_name);
  if (place == uses.end() || by_name(use, *place)) {
    uses.insert(place, std::move(use));
  } else {
    place->count = use.count;
    place->unknown.merge(use.unknown);
  }
}

bool rule_goes_before(const TacticRule& a, const TacticRule& b) {
  return std::tie(a.bucket.m_min, a.bucket.m_max, a.tactic) < std::tie(b.bucket.m_min, b.bucket.m_max, b.tactic);
}

void insert_rule(std::vector<TacticRule>& rules, TacticRule rule) {
  const auto place = std::lower_bound(rules.begin(), rules.end(), rule, rule_goes_before);
  if (place == rules.end() || rule_goes_before(rule, *place)) rules.insert(place, std::move(rule));
}

// A tactic that went wrong at this M is not served on the word of an older entry.
bool failed_since(const CacheEntry& entry, const std::vector<const CacheEntry*>& covering) {
  return std::any_of(covering.begin(), covering.end(), [&](const CacheEntry* other) {
    return other != &entry && other->tuned_at >= entry.tuned_at &&
           std::any_of(other->failures.begin(), other->failures.end(),
                       [&](const CachedFailure& failure) { return failure.tactic == entry.tactic; });
  });
}

}  // namespace

std::string sort_key(const Fields& fields) {
  std::vector<const Fields::Field*> sorted;
  sorted.reserve(std::distance(fields.begin(), fields.end()));
  for (const Fields::Field& field : fields) sorted.push_back(&field);
  const auto rank = [](const Fields::Field* field) {
    const std::string_view name = field->first;
    return std::pair(name != "op", name);
  };
  std::sort(sorted.begin(), sorted.end(), [&](const auto* a, const auto* b) { return rank(a) < rank(b); });
  std::string key;
  for (const Fields::Field* field : sorted) {
    append_sortable(key, field->first);
    append_sortable_value(key, field->second);
  }
  return key;
}

bool remove_rules(std::vector<TacticRule>& rules, std::string_view tactic, const Bucket& bucket) {
  const auto is_hit = [&](const TacticRule& rule) {
    return (tactic.empty() || rule.tactic == tactic) && rule.bucket.overlaps(bucket);
  };
  std::vector<TacticRule> remainders;
  for (const TacticRule& rule : rules) {
    if (!is_hit(rule)) continue;
    if (rule.bucket.m_min < bucket.m_min)
      remainders.push_back({rule.tactic, {rule.bucket.m_min, bucket.m_min - 1}, rule.unknown});
    if (rule.bucket.m_max > bucket.m_max)
      remainders.push_back({rule.tactic, {bucket.m_max + 1, rule.bucket.m_max}, rule.unknown});
  }
  const bool touched = std::erase_if(rules, is_hit) > 0;
  for (TacticRule& rule : remainders) insert_rule(rules, std::move(rule));
  return touched;
}

const TacticRule* CachedProblem::pin_at(int64_t m) const {
  const auto found = std::find_if(pins.begin(), pins.end(), [&](const TacticRule& pin) { return pin.bucket.holds(m); });
  return found == pins.end() ? nullptr : &*found;
}

bool CacheAdvice::bans(std::string_view tactic) const {
  return std::find(banned.begin(), banned.end(), tactic) != banned.end();
}

const CachedProblem* Cache::find(const CacheKey& key) const {
  const auto found = problems_.find(map_key(key));
  return found == problems_.end() ? nullptr : &found->second;
}

CachedProblem* Cache::find_to_edit(const CacheKey& key) {
  const auto found = problems_.find(map_key(key));
  return found == problems_.end() ? nullptr : &found->second;
}

CacheAdvice Cache::advise(const CacheKey& key, int64_t m) const {
  CacheAdvice advice;
  const auto add_bans = [&](const std::vector<TacticRule>& bans) {
    for (const TacticRule& ban : bans) {
      if (ban.bucket.holds(m)) advice.banned.emplace_back(ban.tactic);
    }
  };
  add_bans(bans_);
  const CachedProblem* problem = find(key);
  if (problem == nullptr) return advice;
  add_bans(problem->bans);
  if (const TacticRule* pin = problem->pin_at(m); pin != nullptr && !advice.bans(pin->tactic)) advice.pin = pin;
  std::vector<const CacheEntry*> covering;
  for (const CacheEntry& entry : problem->entries) {
    if (entry.bucket.holds(m)) covering.push_back(&entry);
  }
  for (const CacheEntry* entry : covering) {
    if (outlives_its_pin(*entry, advice.pin)) continue;
    if (!entry->tactic.empty() && !advice.bans(entry->tactic) && !failed_since(*entry, covering))
      advice.entries.push_back(entry);
  }
  return advice;
}

std::vector<Bucket> Cache::ranges(const CacheKey& key, int64_t max_m) const {
  std::vector<int64_t> ends = {max_m};
  const auto add_ends = [&](const auto& bucketed) {
    for (const auto& item : bucketed) ends.insert(ends.end(), {item.bucket.m_min - 1, item.bucket.m_max});
  };
  add_ends(bans_);
  if (const CachedProblem* problem = find(key)) {
    add_ends(problem->entries);
    add_ends(problem->pins);
    add_ends(problem->bans);
  }
  std::sort(ends.begin(), ends.end());
  std::vector<Bucket> ranges;
  int64_t covered = 0;
  for (const int64_t end : ends) {
    if (end <= covered || end > max_m) continue;
    ranges.push_back({covered + 1, end});
    covered = end;
  }
  return ranges;
}

std::vector<const CachedProblem*> Cache::problems() const {
  std::vector<const CachedProblem*> sorted;
  sorted.reserve(problems_.size());
  for (const auto& [key, problem] : problems_) sorted.push_back(&problem);
  return sorted;
}

int64_t Cache::entry_count() const {
  int64_t count = 0;
  for (const auto& [key, problem] : problems_) count += std::ssize(problem.entries);
  return count;
}

int64_t Cache::foreign_entry_count(const DeviceDescription& device) const {
  int64_t count = 0;
  for (const auto& [key, problem] : problems_) count += problem.key.is_for(device) ? 0 : std::ssize(problem.entries);
  return count;
}

void Cache::ban_everywhere(TacticRule ban) { insert_rule(bans_, std::move(ban)); }

void Cache::merge(CachedProblem problem) {
  // The hint makes loading a sorted file linear.
  const size_t known = problems_.size();
  CachedProblem& kept = problems_.try_emplace(problems_.end(), map_key(problem.key))->second;
  if (problems_.size() > known) {
    kept.key = std::move(problem.key);
    kept.entries.reserve(problem.entries.size());
  }
  if (kept.fields.empty() || !problem.entries.empty()) kept.fields = std::move(problem.fields);
  kept.unknown.merge(problem.unknown);
  for (ProblemUse& use : problem.uses) insert_use(kept.uses, std::move(use));
  std::sort(problem.entries.begin(), problem.entries.end(), entry_goes_before);
  for (CacheEntry& entry : problem.entries) insert_entry(kept.entries, std::move(entry));
  for (TacticRule& ban : problem.bans) insert_rule(kept.bans, std::move(ban));
  for (TacticRule& pin : problem.pins) {
    remove_rules(kept.pins, "", pin.bucket);
    insert_rule(kept.pins, std::move(pin));
  }
}

void Cache::merge(Cache other) {
  for (auto& [key, problem] : other.problems_) merge(std::move(problem));
  for (TacticRule& ban : other.bans_) ban_everywhere(std::move(ban));
  unknown_.merge(other.unknown_);
}

}  // namespace gs
