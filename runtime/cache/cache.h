#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/fields.h"
#include "runtime/cache/entry.h"
#include "runtime/hardware/device_description.h"

namespace gs {

// A cache's key. A problem of another device or SM count is foreign: it is kept, and no lookup finds it.
struct CacheKey {
  std::string device;
  int64_t sm_count = 0;
  Fields problem;  // Problem::key()

  static CacheKey of(const DeviceDescription& device, Fields problem_key) {
    return {device.name, device.sm_count, std::move(problem_key)};
  }
  bool is_for(const DeviceDescription& other) const { return device == other.name && sm_count == other.sm_count; }
};

// Equal for equal fields in any order, and sorts by operation, then by the fields' names, numbers by value.
std::string sort_key(const Fields& fields);

// Takes `bucket` out of the rules for `tactic`, or out of every rule if it is empty. Says whether any was touched.
bool remove_rules(std::vector<TacticRule>& rules, std::string_view tactic, const Bucket& bucket);

// All that is known of one problem on one device.
struct CachedProblem {
  CacheKey key;
  Fields fields;  // Problem::fields()
  std::vector<ProblemUse> uses = {};
  std::vector<CacheEntry> entries = {};  // by m_max, then newest first; buckets of different tunings may overlap
  std::vector<TacticRule> pins = {};     // their buckets never overlap
  std::vector<TacticRule> bans = {};
  UnknownMembers unknown = {};

  const TacticRule* pin_at(int64_t m) const;  // null if there is none
};

// What the cache advises for one M. It is only advice: the caller checks fingerprints and asks the gate.
struct CacheAdvice {
  const TacticRule* pin = nullptr;         // goes before every entry
  std::vector<const CacheEntry*> entries;  // best first: timed nearest to M, then newest. None is banned or has failed
  std::vector<std::string_view> banned;    // not to be tuned or served at this M, not even as a fallback

  bool bans(std::string_view tactic) const;
};

// A tactic cache in memory. Pointers into it last until it is changed.
class Cache {
 public:
  const CachedProblem* find(const CacheKey& key) const;
  CacheAdvice advise(const CacheKey& key, int64_t m) const;

  // Splits 1..max_m into ascending ranges, within each of which the advice is the same.
  std::vector<Bucket> ranges(const CacheKey& key, int64_t max_m) const;

  // Sorted as in the file: by device, then by the key's fields, numbers by value.
  std::vector<const CachedProblem*> problems() const;
  int64_t entry_count() const;
  int64_t foreign_entry_count(const DeviceDescription& device) const;

  // Tactics banned for every problem and device.
  const std::vector<TacticRule>& bans() const { return bans_; }
  std::vector<TacticRule>& bans() { return bans_; }
  void ban_everywhere(TacticRule ban);

  const UnknownMembers& unknown() const { return unknown_; }
  UnknownMembers& unknown() { return unknown_; }

  // What a file shares with the lines of its journal; empty if it has none. Merging leaves it alone.
  const std::string& journal_id() const { return journal_id_; }
  std::string& journal_id() { return journal_id_; }

  // A newer entry replaces those of its kind (a pin's or a search's) timed at the same M whose buckets it covers. Added
  // pins replace the parts of older ones that they overlap.
  void merge(CachedProblem problem);
  void merge(Cache other);

  CachedProblem* find_to_edit(const CacheKey& key);

 private:
  std::map<std::string, CachedProblem> problems_;  // by a text form of the key that sorts as `problems` says
  std::vector<TacticRule> bans_;
  UnknownMembers unknown_;
  std::string journal_id_;
};

}  // namespace gs
