#include "runtime/device/tensor_map.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include "runtime/base/error.h"
#include "runtime/device/driver.h"

namespace gs {
namespace {

static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) && alignof(TensorMap) >= alignof(CUtensorMap));

CUtensorMapDataType tensor_map_type(int element_bytes) {
  switch (element_bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: fail(ErrorKind::kInternal, "a tensor map cannot have elements of {} bytes", element_bytes);
  }
}

CUtensorMapSwizzle tensor_map_swizzle(int swizzle_bytes) {
  switch (swizzle_bytes) {
    case 0: return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: fail(ErrorKind::kInternal, "a tensor map cannot have a swizzle of {} bytes", swizzle_bytes);
  }
}

void encode_in_driver(const TensorView& view, TensorMap& map) {
  std::array<cuuint64_t, 5> extents = {};
  std::array<cuuint64_t, 5> strides = {};
  std::array<cuuint32_t, 5> box = {};
  constexpr std::array<cuuint32_t, 5> kElementStrides = {1, 1, 1, 1, 1};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    extents[axis] = static_cast<cuuint64_t>(view.extents[axis]);
    strides[axis] = static_cast<cuuint64_t>(view.stride_bytes[axis]);
    box[axis] = static_cast<cuuint32_t>(view.box[axis]);
  }

  const CUtensorMapL2promotion promotion =
      view.l2_promotion_bytes == 128 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  const Driver& api = driver();
  const CUresult result =
      api.cuTensorMapEncodeTiled(reinterpret_cast<CUtensorMap*>(&map), tensor_map_type(view.element_bytes),
                                 static_cast<cuuint32_t>(view.rank), const_cast<void*>(view.base), extents.data(),
                                 &strides[1], box.data(), kElementStrides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 tensor_map_swizzle(view.swizzle_bytes), promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_ERROR_INVALID_VALUE) {
    fail(ErrorKind::kInternal,
         "the driver refused a tensor map of rank {} at {}: {}-byte elements, extents {}, strides {}, box {}, swizzle "
         "{}",
         view.rank, view.base, view.element_bytes, fmt::join(extents, "x"), fmt::join(strides, ","),
         fmt::join(box, "x"), view.swizzle_bytes);
  }
  api.check(result, "encoding a tensor map");
}

// The driver's encoding is a large part of a call's time on the CPU, and an engine's addresses recur.
struct RecentMap {
  std::atomic_flag is_busy;  // a thread that finds it set asks the driver instead of waiting
  TensorView view;
  TensorMap map;
};

RecentMap& recent_map_for(const TensorView& view) {
  constexpr int kIndexBits = 11;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  static std::array<RecentMap, size_t{1} << kIndexBits> recent;
  uint64_t hash = reinterpret_cast<uintptr_t>(view.base) * kGoldenRatio;
  for (size_t axis = 0; axis < view.box.size(); ++axis)
    hash = (hash + view.extents[axis] * 257 + view.box[axis]) * kGoldenRatio;
  return recent[hash >> (64 - kIndexBits)];
}

}  // namespace

void encode_tensor_map(const TensorView& view, TensorMap& map) {
  RecentMap& recent = recent_map_for(view);
  if (!recent.is_busy.test_and_set(std::memory_order_acquire)) {
    const bool is_known = recent.view == view;
    if (is_known) map = recent.map;
    recent.is_busy.clear(std::memory_order_release);
    if (is_known) return;
  }
  encode_in_driver(view, map);
  if (recent.is_busy.test_and_set(std::memory_order_acquire)) return;
  recent.view = view;
  recent.map = map;
  recent.is_busy.clear(std::memory_order_release);
}

}  // namespace gs
