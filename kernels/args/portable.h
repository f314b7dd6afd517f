// Lets one header compile as host C++ and under NVRTC, which has no standard library.
#pragma once

#ifdef __CUDACC__
#define GS_DEVICE __device__ __forceinline__
#define GS_PORTABLE GS_DEVICE
#define GS_UNROLLED _Pragma("unroll")
#define GS_ROLLED _Pragma("unroll 1")
#else
#define GS_PORTABLE inline
#define GS_UNROLLED
#define GS_ROLLED
#endif

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
#else
#include <cstdint>
#endif
