// The whole C++ interface.
#pragma once

#include "gemmsmith/checkpoint.hpp"
#include "gemmsmith/gemm.hpp"
#include "gemmsmith/gemmsmith.h"
#include "gemmsmith/grouped.hpp"
#include "gemmsmith/moe.hpp"
#include "gemmsmith/norm.hpp"
#include "gemmsmith/permute.hpp"
#include "gemmsmith/quantize.hpp"
#include "gemmsmith/runner.hpp"
