#include "runtime/runner/epilogue_variants.h"

#include <algorithm>

#include "runtime/tactic/problem.h"

namespace gs {
namespace {

bool has_same_field(const Fields& fields, const Fields::Field& field) {
  const Value* value = fields.find(field.first);
  return value != nullptr && *value == field.second;
}

int64_t count_differences(const Fields& one, const Fields& other) {
  return std::ranges::count_if(one, [&](const auto& field) { return !has_same_field(other, field); }) +
         std::ranges::count_if(other, [&](const auto& field) { return !one.has(field.first); });
}

}  // namespace

Fields without_epilogue(Fields key) {
  for (const Operation& operation : operations()) {
    if (operation.name != key.text("op")) continue;
    for (const FieldHelp& field : operation.fields) {
      if (field.is_epilogue) key.erase(field.name);
    }
  }
  return key;
}

std::vector<const CachedProblem*> epilogue_variants(const Cache& cache, const CacheKey& key) {
  const Fields main_loop = without_epilogue(key.problem);
  const CachedProblem* own = cache.find(key);
  std::vector<const CachedProblem*> variants = cache.problems();
  std::erase_if(variants, [&](const CachedProblem* other) {
    const Fields& theirs = other->key.problem;
    // The first test is the cheap one, and settles nearly all.
    return !std::ranges::all_of(main_loop, [&](const auto& field) { return has_same_field(theirs, field); }) ||
           other == own || other->key.device != key.device || other->key.sm_count != key.sm_count ||
           without_epilogue(theirs) != main_loop;
  });
  std::ranges::stable_sort(
      variants, {}, [&](const CachedProblem* other) { return count_differences(key.problem, other->key.problem); });
  return variants;
}

}  // namespace gs
