#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/cache/cache_text.h"

namespace gs {
namespace {

// Hands out the members of one object by type. What nobody took is unknown to this release.
class MemberReader {
 public:
  explicit MemberReader(Json& json) {
    if (!json.is_object()) bad_input("found {} where an object must be", describe_json(json));
    members_ = json.get_ptr<Json::object_t*>();
  }

  std::string text(std::string_view name) { return as_text(name, required(name)); }
  std::string optional_text(std::string_view name) {
    Json value = take(name);
    return value.is_null() ? std::string() : as_text(name, std::move(value));
  }

  int64_t integer(std::string_view name, int64_t least) { return as_integer(name, required(name), least); }
  int64_t integer_or(std::string_view name, int64_t least, int64_t otherwise) {
    const Json value = take(name);
    return value.is_null() ? otherwise : as_integer(name, value, least);
  }

  std::optional<double> time_us(std::string_view name) {
    const Json value = take(name);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number() || value.get<double>() < 0) refuse(name, value, "a time in microseconds");
    return value.get<double>();
  }

  Fields fields(std::string_view name) {
    const Json value = required(name);
    if (!value.is_object() || value.empty()) refuse(name, value, "an object with a problem's fields");
    return fields_from_json(value);
  }

  void require_list(std::string_view name) {
    if (const Json list = required(name); !list.is_array()) refuse(name, list, "a list");
  }

  template <class Item>
  std::vector<Item> list(std::string_view name, Item (*read)(MemberReader&)) {
    Json list = take(name);
    if (list.is_null()) return {};
    if (!list.is_array()) refuse(name, list, "a list");
    std::vector<Item> items;
    items.reserve(list.size());
    for (Json& item : list) {
      try {
        MemberReader reader(item);
        items.push_back(read(reader));
      } catch (const Error& error) {
        bad_input("{}[{}]: {}", name, items.size(), error.what());
      }
    }
    return items;
  }

  UnknownMembers unknown() const {
    UnknownMembers unknown;
    for (const auto& [name, value] : *members_) {
      if (!value.is_discarded()) unknown[name] = json_text(value);
    }
    return unknown;
  }

 private:
  // Null if it is missing.
  Json take(std::string_view name) {
    for (auto& [key, value] : *members_) {
      if (key == name) return std::exchange(value, Json(Json::value_t::discarded));
    }
    return {};
  }

  Json required(std::string_view name) {
    Json value = take(name);
    if (value.is_null()) bad_input("\"{}\" is missing", name);
    return value;
  }

  [[noreturn]] static void refuse(std::string_view name, const Json& value, std::string_view expected) {
    bad_input("\"{}\" is {}, but must be {}", name, describe_json(value), expected);
  }

  static std::string as_text(std::string_view name, Json value) {
    if (!value.is_string()) refuse(name, value, "a string");
    return std::move(value.get_ref<std::string&>());
  }

  static int64_t as_integer(std::string_view name, const Json& value, int64_t least) {
    const Value scalar = value_from_json(value, name);
    const auto* whole = std::get_if<int64_t>(&scalar);
    if (whole == nullptr || *whole < least) refuse(name, value, fmt::format("a whole number from {}", least));
    return *whole;
  }

  Json::object_t* members_;
};

int64_t read_tuned_at(MemberReader& in) {
  const std::string text = in.optional_text("tuned_at");
  if (text.empty()) return 0;
  std::tm parts{};
  const char* format = text.find('T') != std::string::npos ? "%Y-%m-%dT%H:%M:%S%z" : "%Y-%m-%d %H:%M:%S%z";
  const char* end = strptime(text.c_str(), format, &parts);
  const int64_t offset = parts.tm_gmtoff;
  const int64_t seconds = end == text.c_str() + text.size() ? timegm(&parts) - offset : -1;
  if (seconds < 0) bad_input(R"("tuned_at" is "{:.80}", but must be a time such as 2026-03-01T12:00:00Z)", text);
  return seconds;
}

Bucket checked_bucket(int64_t m_min, int64_t m_max) {
  if (m_min > m_max) bad_input(R"("m_min" is {}, but must not exceed "m_max", {})", m_min, m_max);
  return {m_min, m_max};
}

CachedRejection read_rejection(MemberReader& in) {
  return {in.text("cause"), in.integer("count", 0), in.optional_text("example"), in.unknown()};
}

CachedFailure read_failure(MemberReader& in) {
  return {in.text("tactic"), in.text("cause"), in.optional_text("reason"), in.unknown()};
}

ProblemUse read_use(MemberReader& in) {
  return {in.optional_text("model"), in.optional_text("name"), in.integer_or("count", 1, 1), in.unknown()};
}

TacticRule read_rule(MemberReader& in) {
  return {in.text("tactic"), checked_bucket(in.integer_or("m_min", 1, 1), in.integer_or("m_max", 1, Bucket().m_max)),
          in.unknown()};
}

CacheEntry read_entry(MemberReader& in) {
  return {.bucket = checked_bucket(in.integer("m_min", 1), in.integer("m_max", 1)),
          .tactic = in.text("tactic"),
          .backend = in.optional_text("backend"),
          .fingerprint = in.optional_text("fingerprint"),
          .time_us = in.time_us("time_us").value_or(0),
          .isolated_us = in.time_us("isolated_us").value_or(0),
          .floor_us = in.time_us("floor_us").value_or(0),
          .cublaslt_us = in.time_us("cublaslt_us"),
          .candidates = in.integer_or("candidates", 0, 0),
          .search = in.optional_text("search"),
          .tuned_at = read_tuned_at(in),
          .rejections = in.list("rejections", read_rejection),
          .failures = in.list("failures", read_failure),
          .unknown = in.unknown()};
}

CachedProblem read_cached_problem(MemberReader& in) {
  return {.key = {in.text("device"), in.integer("sm_count", 0), in.fields("key")},
          .fields = in.fields("problem"),
          .uses = in.list("uses", read_use),
          .entries = in.list("entries", read_entry),
          .pins = in.list("pins", read_rule),
          .bans = in.list("bans", read_rule),
          .unknown = in.unknown()};
}

void check_cache_format(const Json& document, std::string_view source) {
  const auto format = document.find("format");
  if (format == document.end() || !format->is_string() || format->get_ref<const std::string&>() != kCacheFormat)
    bad_input(R"({} is not a tactic cache, or is damaged: it lacks "format": "{}")", source, kCacheFormat);
  const auto version = document.find("version");
  if (version != document.end() && version->is_number() && version->get<double>() > kCacheVersion) {
    bad_input("{} is a tactic cache of version {}, but this release reads up to version {}; upgrade gemmsmith", source,
              describe_json(*version), kCacheVersion);
  }
}

}  // namespace

Cache parse_cache(std::string_view text, std::string_view source) {
  std::vector<std::string> repeated_keys;
  Cache cache;
  size_t count = 0;
  std::string damage;  // held back, since the file may turn out to be no cache, or a newer one
  const auto take_problem = [&](Json& item) {
    if (!damage.empty()) return;
    try {
      MemberReader problem(item);
      cache.merge(read_cached_problem(problem));
      ++count;
    } catch (const Error& error) {
      damage = fmt::format("problems[{}]: {}", count, error.what());
    }
  };
  const StreamedList problems = {"problems", take_problem};
  Json document = parse_json(text, source, &repeated_keys, &problems);
  check_cache_format(document, source);
  try {
    // A save would drop one of the two.
    if (!repeated_keys.empty()) bad_input("{} is given twice", repeated_keys.front());
    if (!damage.empty()) bad_input("{}", damage);
    MemberReader in(document);
    in.text("format");
    in.integer("version", 1);
    in.require_list("problems");
    cache.journal_id() = in.optional_text("journal");
    for (TacticRule& ban : in.list("bans", read_rule)) cache.ban_everywhere(std::move(ban));
    cache.unknown() = in.unknown();
    return cache;
  } catch (const Error& error) {
    bad_input("{} is damaged: {}", source, error.what());
  }
}

}  // namespace gs
