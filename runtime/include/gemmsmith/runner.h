/* What every operation shares: statuses, number formats, the runner and prepared operations.
 *
 * Every struct starts with `struct_size`. Zero the struct, set that to its sizeof, then fill in what you need: zero
 * is always the default, and later releases only append fields. A `reserved` field stays zero: it stands where padding
 * would hide the next field from `struct_size`. */
#ifndef GEMMSMITH_RUNNER_H
#define GEMMSMITH_RUNNER_H

#include <stddef.h>
#include <stdint.h>

#define GEMMSMITH_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gemmsmith_status {
  GEMMSMITH_OK = 0,
  GEMMSMITH_BAD_INPUT = 1,    /* an argument or a file breaks a stated rule */
  GEMMSMITH_UNSUPPORTED = 2,  /* well formed, but not a combination that this library computes */
  GEMMSMITH_NO_TACTIC = 3,    /* every tactic was rejected, or strict mode forbids the fallback */
  GEMMSMITH_SYSTEM_ERROR = 4, /* the driver, a library or the operating system refused */
  GEMMSMITH_DEVICE_LOST = 5,  /* a sticky CUDA error: only a new process helps */
  GEMMSMITH_INTERNAL_ERROR = 6,
  GEMMSMITH_STOPPED = 7 /* the caller's `should_stop` ended a tuning */
} gemmsmith_status;

typedef enum gemmsmith_format {
  GEMMSMITH_FORMAT_DEFAULT = 0,
  GEMMSMITH_FORMAT_BF16 = 1,
  GEMMSMITH_FORMAT_FP16 = 2,
  GEMMSMITH_FORMAT_FP32 = 3,
  GEMMSMITH_FORMAT_FP8 = 4,         /* E4M3; one FP32 scale */
  GEMMSMITH_FORMAT_FP8_ROW = 5,     /* E4M3; an FP32 scale per token or per output channel */
  GEMMSMITH_FORMAT_FP8_BLOCK = 6,   /* E4M3; an FP32 scale per 1 x 128 activations or 128 x 128 weights */
  GEMMSMITH_FORMAT_NVFP4 = 7,       /* E2M1; an E4M3 scale per 16 along K */
  GEMMSMITH_FORMAT_MXFP4 = 8,       /* E2M1; an E8M0 scale per 32 along K */
  GEMMSMITH_FORMAT_INT4 = 9,        /* 0 to 15 less a zero point; a 16-bit scale per group */
  GEMMSMITH_FORMAT_INT8 = 10,       /* -128 to 127; an FP32 scale per token or per output channel */
  GEMMSMITH_FORMAT_INT8_GROUP = 11, /* the same, with an FP32 scale per group along K */
  GEMMSMITH_FORMAT_MXFP8 = 12       /* E4M3; an E8M0 scale per 32 along K */
} gemmsmith_format;

/* The order of one-byte block scales in memory. */
typedef enum gemmsmith_scale_layout {
  GEMMSMITH_SCALES_LINEAR = 0,
  GEMMSMITH_SCALES_8X4 = 1,
  GEMMSMITH_SCALES_128X4 = 2
} gemmsmith_scale_layout;

/* Bits that kernels set in a caller's status word, for faults that only they can see. They never clear one. */
typedef enum gemmsmith_device_flag {
  GEMMSMITH_FLAG_BAD_SCALE = 1,    /* a block scale is NaN, infinite or, for NVFP4, negative */
  GEMMSMITH_FLAG_SCALE_RANGE = 2,  /* one row's MXFP4 scales span more than the activations' format can hold */
  GEMMSMITH_FLAG_BAD_INDEX = 4,    /* an expert id or a row index is out of range */
  GEMMSMITH_FLAG_NOT_FINITE = 8,   /* a BF16 weight to be packed is NaN or infinite */
  GEMMSMITH_FLAG_WEIGHT_RANGE = 16 /* BF16 weights span more exponents, in more places, than packing has room for */
} gemmsmith_device_flag;

typedef struct gemmsmith_runner gemmsmith_runner;

/* A prepared problem. It holds no weights, so it serves every layer of its shape. It keeps what it needs of its runner
 * alive. */
typedef struct gemmsmith_op gemmsmith_op;

/* A CUstream or cudaStream_t. The host backend ignores it. */
typedef void* gemmsmith_stream;

/* The library's version, such as "0.1.0". */
GEMMSMITH_API const char* gemmsmith_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
GEMMSMITH_API const char* gemmsmith_last_error(void);

/* 0 without a GPU or a driver. */
GEMMSMITH_API int gemmsmith_cuda_device_count(void);

typedef enum gemmsmith_log_level {
  GEMMSMITH_LOG_INFO = 0,
  GEMMSMITH_LOG_WARNING = 1 /* a fallback, a miss in the cache, or a file that could not be used */
} gemmsmith_log_level;

/* Called on the thread that prepares or runs, so possibly on several at once. Each warning comes once. */
typedef void (*gemmsmith_log_callback)(void* context, gemmsmith_log_level level, const char* message);

typedef struct gemmsmith_runner_options {
  size_t struct_size;
  /* "cuda:N" for that GPU's primary context, the CUDA runtime's; "host" for the CPU; by default "cuda", which is this
   * thread's current context, or "cuda:0" if it has none. */
  const char* device;
  const char* cache;          /* a tactic cache; one that is missing or damaged is a warning */
  const char* registry;       /* kernels from gemmsmith-gen, instead of the built-in ones */
  const char* backend;        /* allow only "registry", "cublaslt" or "host" */
  const char* limits;         /* lowered limits, such as "grid_y=1024,shared_bytes=49152" */
  const char* misses;         /* a file that collects untuned problems, for `gemmsmith tune` */
  gemmsmith_log_callback log; /* by default messages go to standard error */
  void* log_context;
  int32_t strict;     /* nonzero: a fallback is an error, at prepare where it can be foreseen */
  int32_t no_overlap; /* nonzero: no programmatic dependent launch */
  /* "info", "warning" or "off". By default that of the environment variable GEMMSMITH_LOG, or else "info" for `log` and
   * "warning" for standard error. */
  const char* log_level;
} gemmsmith_runner_options;

/* `options` may be null. A runner and its operations are safe from many threads. */
GEMMSMITH_API gemmsmith_status gemmsmith_runner_create(const gemmsmith_runner_options* options,
                                                       gemmsmith_runner** runner);

/* Its kernels stay loaded for as long as an operation, or a CUDA graph that captured one, may use them. */
GEMMSMITH_API void gemmsmith_runner_destroy(gemmsmith_runner* runner);

/* Counts of calls to run, over all of a runner's operations. A graph's replays are no calls. */
typedef struct gemmsmith_counters {
  size_t struct_size;
  uint64_t hits;      /* served by the cached tactic */
  uint64_t misses;    /* the cache has no usable entry for this problem and M */
  uint64_t fallbacks; /* served by a later step than the cached tactic or the cost model's first choice */
} gemmsmith_counters;

GEMMSMITH_API gemmsmith_status gemmsmith_runner_counters(const gemmsmith_runner* runner, gemmsmith_counters* counters);

/* Adds the misses so far to the file of misses, which many processes may share. They are also saved when the runner or
 * a problem's last operation is destroyed, and at exit. */
GEMMSMITH_API gemmsmith_status gemmsmith_runner_save_misses(const gemmsmith_runner* runner);

typedef struct gemmsmith_tune_options {
  size_t struct_size;
  /* Token counts, each the end of a bucket; by default those of `gemmsmith tune`. Each max_m is added. */
  const int64_t* m;
  size_t m_count;
  double budget_seconds; /* by default, no limit; the call returns within about 5 s more */
  const char* program;   /* the `gemmsmith` program; by default the one installed with this library */
  /* Asked on the calling thread, every 50 ms or sooner. Nonzero ends the tuning with GEMMSMITH_STOPPED. */
  int (*should_stop)(void* context);
  void* stop_context;
} gemmsmith_tune_options;

/* Tunes the problems of this runner's living operations into its cache, skipping what is tuned already, and waits.
 * Candidates run in another process, whose output goes to the log. Operations never change: prepare them again to use
 * the result. After a failure or a stop, what was finished is still saved and used. `options` may be null. */
GEMMSMITH_API gemmsmith_status gemmsmith_runner_tune(gemmsmith_runner* runner, const gemmsmith_tune_options* options);

GEMMSMITH_API void gemmsmith_op_destroy(gemmsmith_op* op);

/* Enough for every M up to the prepared maximum, at any alignment. Calls in flight together each need their own. */
GEMMSMITH_API gemmsmith_status gemmsmith_op_workspace_bytes(const gemmsmith_op* op, size_t* bytes);

typedef enum gemmsmith_source {
  GEMMSMITH_SOURCE_CACHE = 0,
  GEMMSMITH_SOURCE_MODEL = 1, /* untuned: the winner for another epilogue, or else the cost model's first choice */
  GEMMSMITH_SOURCE_FALLBACK = 2
} gemmsmith_source;

/* The strings live as long as the operation. */
typedef struct gemmsmith_choice {
  size_t struct_size;
  const char* tactic;
  const char* backend;
  gemmsmith_source source;
  int32_t reserved;
  /* To choose between operations that do the same work. Compare like with like. */
  double tuned_us;    /* the mean of the cache entry's overlapped and isolated times, at its largest M; else 0 */
  double estimate_us; /* the cost model's, at this M */
} gemmsmith_choice;

/* What serves this M, given dense, aligned operands and enough workspace. */
GEMMSMITH_API gemmsmith_status gemmsmith_op_choice(const gemmsmith_op* op, int64_t m, gemmsmith_choice* choice);

#ifdef __cplusplus
}
#endif

#endif
