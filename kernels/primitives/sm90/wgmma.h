// wgmma, a warpgroup's matrix instruction: 64 rows by 8 to 256 columns, summed in FP32, or for INT8 in 32-bit integers.
#pragma once

#include "kernels/args/formats.h"

namespace gs::ptx {

// In units of 16 bytes.
GS_DEVICE uint32_t descriptor_start(uint32_t address) { return (address & 0x3FFFF) >> 4; }

// A K-major tile with 128-byte rows and the 128-byte swizzle; 8 rows are 1024 bytes apart.
GS_DEVICE uint64_t smem_descriptor(uint32_t start) { return start | (uint64_t{1024 >> 4} << 32) | (uint64_t{1} << 62); }

GS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
GS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
GS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of the sums across a fence or a wait.
template <int kCount>
GS_DEVICE void fence_operands(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// The same for integer sums, and for fragments.
template <class Word, int kCount>
GS_DEVICE void fence_operands(Word (&words)[kCount]) {
#pragma unroll
  for (Word& word : words) asm volatile("" : "+r"(word)::"memory");
}

template <int kRegisters>
GS_DEVICE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
GS_DEVICE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Each column count defines overloads of wgmma<kType>(sums, a, b), which adds 32 bytes of K to the sums. `a` is a
// descriptor or a fragment in registers, and kAdd = 0 overwrites the sums instead.
// clang-format off
#define GS_SUMS4(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define GS_NAMES_8 "%0,%1,%2,%3"
#define GS_NAMES_16 GS_NAMES_8 ",%4,%5,%6,%7"
#define GS_NAMES_24 GS_NAMES_16 ",%8,%9,%10,%11"
#define GS_NAMES_32 GS_NAMES_24 ",%12,%13,%14,%15"
#define GS_NAMES_40 GS_NAMES_32 ",%16,%17,%18,%19"
#define GS_NAMES_48 GS_NAMES_40 ",%20,%21,%22,%23"
#define GS_NAMES_56 GS_NAMES_48 ",%24,%25,%26,%27"
#define GS_NAMES_64 GS_NAMES_56 ",%28,%29,%30,%31"
#define GS_NAMES_72 GS_NAMES_64 ",%32,%33,%34,%35"
#define GS_NAMES_80 GS_NAMES_72 ",%36,%37,%38,%39"
#define GS_NAMES_88 GS_NAMES_80 ",%40,%41,%42,%43"
#define GS_NAMES_96 GS_NAMES_88 ",%44,%45,%46,%47"
#define GS_NAMES_104 GS_NAMES_96 ",%48,%49,%50,%51"
#define GS_NAMES_112 GS_NAMES_104 ",%52,%53,%54,%55"
#define GS_NAMES_120 GS_NAMES_112 ",%56,%57,%58,%59"
#define GS_NAMES_128 GS_NAMES_120 ",%60,%61,%62,%63"
#define GS_NAMES_136 GS_NAMES_128 ",%64,%65,%66,%67"
#define GS_NAMES_144 GS_NAMES_136 ",%68,%69,%70,%71"
#define GS_NAMES_152 GS_NAMES_144 ",%72,%73,%74,%75"
#define GS_NAMES_160 GS_NAMES_152 ",%76,%77,%78,%79"
#define GS_NAMES_168 GS_NAMES_160 ",%80,%81,%82,%83"
#define GS_NAMES_176 GS_NAMES_168 ",%84,%85,%86,%87"
#define GS_NAMES_184 GS_NAMES_176 ",%88,%89,%90,%91"
#define GS_NAMES_192 GS_NAMES_184 ",%92,%93,%94,%95"
#define GS_NAMES_200 GS_NAMES_192 ",%96,%97,%98,%99"
#define GS_NAMES_208 GS_NAMES_200 ",%100,%101,%102,%103"
#define GS_NAMES_216 GS_NAMES_208 ",%104,%105,%106,%107"
#define GS_NAMES_224 GS_NAMES_216 ",%108,%109,%110,%111"
#define GS_NAMES_232 GS_NAMES_224 ",%112,%113,%114,%115"
#define GS_NAMES_240 GS_NAMES_232 ",%116,%117,%118,%119"
#define GS_NAMES_248 GS_NAMES_240 ",%120,%121,%122,%123"
#define GS_NAMES_256 GS_NAMES_248 ",%124,%125,%126,%127"
#define GS_OPERANDS_8(c) GS_SUMS4(c, 0)
#define GS_OPERANDS_16(c) GS_OPERANDS_8(c), GS_SUMS4(c, 4)
#define GS_OPERANDS_24(c) GS_OPERANDS_16(c), GS_SUMS4(c, 8)
#define GS_OPERANDS_32(c) GS_OPERANDS_24(c), GS_SUMS4(c, 12)
#define GS_OPERANDS_40(c) GS_OPERANDS_32(c), GS_SUMS4(c, 16)
#define GS_OPERANDS_48(c) GS_OPERANDS_40(c), GS_SUMS4(c, 20)
#define GS_OPERANDS_56(c) GS_OPERANDS_48(c), GS_SUMS4(c, 24)
#define GS_OPERANDS_64(c) GS_OPERANDS_56(c), GS_SUMS4(c, 28)
#define GS_OPERANDS_72(c) GS_OPERANDS_64(c), GS_SUMS4(c, 32)
#define GS_OPERANDS_80(c) GS_OPERANDS_72(c), GS_SUMS4(c, 36)
#define GS_OPERANDS_88(c) GS_OPERANDS_80(c), GS_SUMS4(c, 40)
#define GS_OPERANDS_96(c) GS_OPERANDS_88(c), GS_SUMS4(c, 44)
#define GS_OPERANDS_104(c) GS_OPERANDS_96(c), GS_SUMS4(c, 48)
#define GS_OPERANDS_112(c) GS_OPERANDS_104(c), GS_SUMS4(c, 52)
#define GS_OPERANDS_120(c) GS_OPERANDS_112(c), GS_SUMS4(c, 56)
#define GS_OPERANDS_128(c) GS_OPERANDS_120(c), GS_SUMS4(c, 60)
#define GS_OPERANDS_136(c) GS_OPERANDS_128(c), GS_SUMS4(c, 64)
#define GS_OPERANDS_144(c) GS_OPERANDS_136(c), GS_SUMS4(c, 68)
#define GS_OPERANDS_152(c) GS_OPERANDS_144(c), GS_SUMS4(c, 72)
#define GS_OPERANDS_160(c) GS_OPERANDS_152(c), GS_SUMS4(c, 76)
#define GS_OPERANDS_168(c) GS_OPERANDS_160(c), GS_SUMS4(c, 80)
#define GS_OPERANDS_176(c) GS_OPERANDS_168(c), GS_SUMS4(c, 84)
#define GS_OPERANDS_184(c) GS_OPERANDS_176(c), GS_SUMS4(c, 88)
#define GS_OPERANDS_192(c) GS_OPERANDS_184(c), GS_SUMS4(c, 92)
#define GS_OPERANDS_200(c) GS_OPERANDS_192(c), GS_SUMS4(c, 96)
#define GS_OPERANDS_208(c) GS_OPERANDS_200(c), GS_SUMS4(c, 100)
#define GS_OPERANDS_216(c) GS_OPERANDS_208(c), GS_SUMS4(c, 104)
#define GS_OPERANDS_224(c) GS_OPERANDS_216(c), GS_SUMS4(c, 108)
#define GS_OPERANDS_232(c) GS_OPERANDS_224(c), GS_SUMS4(c, 112)
#define GS_OPERANDS_240(c) GS_OPERANDS_232(c), GS_SUMS4(c, 116)
#define GS_OPERANDS_248(c) GS_OPERANDS_240(c), GS_SUMS4(c, 120)
#define GS_OPERANDS_256(c) GS_OPERANDS_248(c), GS_SUMS4(c, 124)

#define GS_WGMMA(n, c, types, tail, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" GS_NAMES_##n "}, " tail : GS_OPERANDS_##n(c) : __VA_ARGS__)

#define GS_WGMMA_OF_TYPE(n, tail, transposes, ...)                                  \
  if constexpr (kType == Format::kBf16) {                                           \
    GS_WGMMA(n, "+f", "k16.f32.bf16.bf16", tail ", 1, 1" transposes, __VA_ARGS__);  \
  } else if constexpr (kType == Format::kFp16) {                                    \
    GS_WGMMA(n, "+f", "k16.f32.f16.f16", tail ", 1, 1" transposes, __VA_ARGS__);    \
  } else {                                                                          \
    GS_WGMMA(n, "+f", "k32.f32.e4m3.e4m3", tail ", 1, 1;", __VA_ARGS__);            \
  }

#define GS_DEFINE_WGMMA(n, p, q, r, s, t, u)                                                  \
  template <Format kType, int kAdd = 1>                                                       \
  GS_DEVICE void wgmma(float (&d)[n / 2], uint64_t a, uint64_t b) {                           \
    GS_WGMMA_OF_TYPE(n, "%" #p ", %" #q ", %" #r, ", 0, 0;", "l"(a), "l"(b), "n"(kAdd))       \
  }                                                                                           \
  template <Format kType, int kAdd = 1>                                                       \
  GS_DEVICE void wgmma(float (&d)[n / 2], const uint32_t (&a)[4], uint64_t b) {               \
    GS_WGMMA_OF_TYPE(n, "{%" #p ", %" #q ", %" #r ", %" #s "}, %" #t ", %" #u, ", 0;",        \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdd))           \
  }                                                                                           \
  template <Format kType>                                                                     \
  GS_DEVICE void wgmma(int32_t (&d)[n / 2], uint64_t a, uint64_t b) {                         \
    GS_WGMMA(n, "+r", "k32.s32.s8.s8", "%" #p ", %" #q ", 1;", "l"(a), "l"(b));               \
  }

// The columns, then the numbers of the operands that follow the sums.
GS_DEFINE_WGMMA(8, 4, 5, 6, 7, 8, 9)
GS_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13)
GS_DEFINE_WGMMA(24, 12, 13, 14, 15, 16, 17)
GS_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21)
GS_DEFINE_WGMMA(40, 20, 21, 22, 23, 24, 25)
GS_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29)
GS_DEFINE_WGMMA(56, 28, 29, 30, 31, 32, 33)
GS_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37)
GS_DEFINE_WGMMA(72, 36, 37, 38, 39, 40, 41)
GS_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45)
GS_DEFINE_WGMMA(88, 44, 45, 46, 47, 48, 49)
GS_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53)
GS_DEFINE_WGMMA(104, 52, 53, 54, 55, 56, 57)
GS_DEFINE_WGMMA(112, 56, 57, 58, 59, 60, 61)
GS_DEFINE_WGMMA(120, 60, 61, 62, 63, 64, 65)
GS_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69)
GS_DEFINE_WGMMA(136, 68, 69, 70, 71, 72, 73)
GS_DEFINE_WGMMA(144, 72, 73, 74, 75, 76, 77)
GS_DEFINE_WGMMA(152, 76, 77, 78, 79, 80, 81)
GS_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85)
GS_DEFINE_WGMMA(168, 84, 85, 86, 87, 88, 89)
GS_DEFINE_WGMMA(176, 88, 89, 90, 91, 92, 93)
GS_DEFINE_WGMMA(184, 92, 93, 94, 95, 96, 97)
GS_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101)
GS_DEFINE_WGMMA(200, 100, 101, 102, 103, 104, 105)
GS_DEFINE_WGMMA(208, 104, 105, 106, 107, 108, 109)
GS_DEFINE_WGMMA(216, 108, 109, 110, 111, 112, 113)
GS_DEFINE_WGMMA(224, 112, 113, 114, 115, 116, 117)
GS_DEFINE_WGMMA(232, 116, 117, 118, 119, 120, 121)
GS_DEFINE_WGMMA(240, 120, 121, 122, 123, 124, 125)
GS_DEFINE_WGMMA(248, 124, 125, 126, 127, 128, 129)
GS_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133)
// clang-format on

}  // namespace gs::ptx
