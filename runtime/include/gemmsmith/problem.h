/* Problems by the names of their fields, as workloads give them, and the library's tables. This is for bindings and
 * tools, which then need no copy of the problem structs. All text is JSON. */
#ifndef GEMMSMITH_PROBLEM_H
#define GEMMSMITH_PROBLEM_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What this release computes, valid while the library is loaded:
 *   "formats":    by name: value (of gemmsmith_format), element, bits, scaling, block, scale_bytes and k_multiple
 *   "products":   weights, activations, instruction and main_loop; a weight format's first has its default activations
 *   "operations": by name, its fields by name: type (flag, integer, number or word), words, required and meaning.
 *                 `words` is indexed by the C enumeration's values, and has "" for one that means the default. */
GEMMSMITH_API gemmsmith_status gemmsmith_tables(const char** tables);

/* As an operation's own _supported and _prepare, for a problem such as {"op": "gemm", "n": 4096, "k": 4096}. A permute
 * needs its lists, so it has only its own. */
GEMMSMITH_API gemmsmith_status gemmsmith_supported(const gemmsmith_runner* runner, const char* problem, int64_t max_m);
GEMMSMITH_API gemmsmith_status gemmsmith_prepare(gemmsmith_runner* runner, const char* problem, int64_t max_m,
                                                 gemmsmith_op** op);

/* Every field that applies to the operation's problem, with defaults filled in. Valid until this thread's next call of
 * this function. */
GEMMSMITH_API gemmsmith_status gemmsmith_op_problem(const gemmsmith_op* op, const char** problem);

#ifdef __cplusplus
}
#endif

#endif
