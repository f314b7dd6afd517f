#include "cubin_gen/config/foreign_keys.h"

#include <fnmatch.h>

#include <array>

#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"

namespace gs {
namespace {

struct ForeignKeyRule {
  std::string_view key;
  const char* values;  // an extended shell pattern
  std::string_view reason;
  std::string_view unless_set = {};
};

constexpr std::string_view kNeedsBlockScaledMma = "needs Blackwell's block-scaled MMA, which Hopper lacks";
constexpr std::string_view kNeedsTensorMemory = "needs Blackwell's tensor memory, which Hopper lacks";
constexpr std::string_view kNeedsGather = "needs Blackwell's four-row TMA gather, which Hopper lacks";

// The first rule that matches is given.
constexpr auto kForeignKeyRules = std::to_array<ForeignKeyRule>({
    {"smVersion", "1??*", "is Blackwell, and the tensor-core kernel is built for Hopper (\"arch\": \"sm_90a\")"},
    {"smVersion", "*", "is written with the key \"arch\" here"},
    {"dtypeA", "@(e2m1|mx*)", kNeedsBlockScaledMma, "dtypeMmaA"},
    {"dtypeB", "@(e2m1|mx*)", kNeedsBlockScaledMma, "dtypeMmaB"},
    {"dtypeMmaA", "@(e2m1|mx*)", kNeedsBlockScaledMma},
    {"dtypeMmaB", "@(e2m1|mx*)", kNeedsBlockScaledMma},
    {"dtypeA", "*", "is written with the key \"weights\" here"},
    {"mmaM", "256", "is Blackwell's two-block MMA, and Hopper's wgmma has 64 rows"},
    {"mmaM", "!(64)", "is a Blackwell instruction shape, and Hopper's wgmma has 64 rows"},
    {"numStagesMma", "!(1)", kNeedsTensorMemory},
    {"numStagesMmaWithinWorkTile", "!(1)", kNeedsTensorMemory},
    {"epilogueLdtmDps", "*", kNeedsTensorMemory},
    {"fuseUtccpWithUtcmma", "true", kNeedsTensorMemory},
    {"useMaxTmemOverlap", "true", kNeedsTensorMemory},
    {"routeAct", "tma", kNeedsGather},
    {"routeSfsAct", "tma", kNeedsGather},
    {"sliceK", "true",
     "spends the tile's rows on K, which no kernel here does; the nearest supported are \"numWarpgroupsK\" and "
     "\"numSlicesForSplitK\""},
    {"useDeepSeekFp8", "true", "is written \"weights\": \"fp8_block\" here"},
    {"usePerTokenSfB", "true", "is written \"weights\": \"fp8_row\" here"},
});

}  // namespace

std::optional<std::string> foreign_key_reason(std::string_view key, const Fields& settings) {
  const Value& value = *settings.find(key);
  for (const ForeignKeyRule& rule : kForeignKeyRules) {
    if (rule.key == key && !settings.has(rule.unless_set) &&
        fnmatch(rule.values, to_text(value).c_str(), FNM_EXTMATCH) == 0) {
      return fmt::format("{} {}", quoted_value(value), rule.reason);
    }
  }
  return std::nullopt;
}

}  // namespace gs
