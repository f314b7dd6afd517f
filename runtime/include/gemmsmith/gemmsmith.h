/* The whole C interface. */
#ifndef GEMMSMITH_GEMMSMITH_H
#define GEMMSMITH_GEMMSMITH_H

#include "gemmsmith/checkpoint.h"
#include "gemmsmith/gemm.h"
#include "gemmsmith/grouped.h"
#include "gemmsmith/moe.h"
#include "gemmsmith/norm.h"
#include "gemmsmith/permute.h"
#include "gemmsmith/problem.h"
#include "gemmsmith/quantize.h"
#include "gemmsmith/registry.h"
#include "gemmsmith/runner.h"

#endif
