// Sweeping a part of the columns.
#pragma once
#include "core/loops.cuh"

// These pairs with only `count` of the columns, from `start`.
template <class Loop> __device__ __forceinline__ Pairs with_columns(Pairs pairs, int start, int count) {
  pairs.y.data = static_cast<const char*>(pairs.y.data) + (long long)start * pairs.y.features * pairs.y.bytes;
  pairs.y.count = count;
  if constexpr (Loop::kFilters) {
    pairs.packed_y.values += (long long)start * Loop::pitch(pairs.packed_y);
    pairs.packed_y.stats += start;
  }
  return pairs;
}
