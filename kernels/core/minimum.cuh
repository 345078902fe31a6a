// Minima that remember where they came from.
#pragma once
#include "core/rows.cuh"
#include "core/warp.cuh"

// The two least of some values, and the label of the least.
template <class Real> struct TwoLeast {
  Real best, second;
  int label;

  __device__ static TwoLeast none(int label = 0) { return {infinity<Real>(), infinity<Real>(), label}; }

  __device__ void take(Real value, int its_label) {
    second = min(second, max(best, value));
    label = value < best ? its_label : label;
    best = min(best, value);
  }

  __device__ void take(const TwoLeast& other) {
    take(other.best, other.label);
    second = min(second, other.second);
  }
};

// The least of some values. The lower key wins a tie.
struct Least {
  double value;
  long long key;

  __device__ static Least none() { return {infinity<double>(), 0x7fffffff}; }

  __device__ void take(const Least& other) {
    if (other.value < value || (other.value == value && other.key < key)) *this = other;
  }
};

__device__ __forceinline__ Least warp_least(Least mine) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) mine.take(exchange(mine, step));
  return mine;
}

// Every thread of the block calls this, and gets the result.
__device__ inline Least block_least(Least mine) {
  __shared__ Least by_warp[32];
  mine = warp_least(mine);
  __syncthreads();
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = mine;
  __syncthreads();
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) mine.take(by_warp[warp]);
  return mine;
}
