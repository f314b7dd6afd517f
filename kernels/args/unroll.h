// Loop hints for code that the host compiles too.
#pragma once

#ifdef __CUDACC__
#define GS_UNROLL _Pragma("unroll")
#define GS_NO_UNROLL _Pragma("unroll 1")
#else
#define GS_UNROLL
#define GS_NO_UNROLL
#endif
