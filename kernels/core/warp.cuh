// Sums, maxima and exchanges across a warp or a block.
#pragma once

constexpr unsigned kWholeWarp = ~0u;

// The launch's dynamic shared memory. A loop takes its first `Loop::kSharedBytes`; the kernel may use the rest.
// It starts on a line of 32 banks, as the copies and loads of dot_filter.cuh are laid out for.
extern __shared__ __align__(128) unsigned char dynamic_shared[];

// Swaps a struct with the lane whose number differs by `lane_mask`.
template <class T> __device__ __forceinline__ T exchange(const T& mine, int lane_mask) {
  static_assert(sizeof(T) % 4 == 0, "a shuffle moves whole words");
  unsigned words[sizeof(T) / 4];
  memcpy(words, &mine, sizeof(T));
#pragma unroll
  for (int i = 0; i < int(sizeof(T) / 4); ++i) words[i] = __shfl_xor_sync(kWholeWarp, words[i], lane_mask);
  T theirs;
  memcpy(&theirs, words, sizeof(T));
  return theirs;
}

// Combines the values of each `Lanes` neighbouring lanes, in a fixed order. Every lane gets the result.
template <int Lanes = 32, class T, class Combine> __device__ __forceinline__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

template <int Lanes = 32, class T> __device__ __forceinline__ T warp_sum(T value) {
  return across_lanes<Lanes>(value, [](T a, T b) { return a + b; });
}

template <int Lanes = 32, class T> __device__ __forceinline__ T warp_max(T value) {
  return across_lanes<Lanes>(value, [](T a, T b) { return max(a, b); });
}

// Every thread of the block calls this, and gets the sum, added in a fixed order.
__device__ inline double block_sum(double value) {
  __shared__ double by_warp[32];
  value = warp_sum(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  double total = 0;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) total += by_warp[warp];
  return total;
}
