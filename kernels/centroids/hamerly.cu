// Which rows argmin.cu must search again in a k-means iteration (Hamerly, 2010).
// A row's `gap` is at most how much farther its second nearest centre is than its nearest.
#include "core/reduce.cuh"

// One warp bounds from above how far one centre moved, and then moves it. `max_drift` starts at zero.
template <class Real>
__global__ void measure_drifts(int d, Real* centers, float* drifts, float* max_drift, const Real* new_centers) {
  double squares = 0;
  for (long long at = (long long)blockIdx.x * d + threadIdx.x; at < (blockIdx.x + 1LL) * d; at += 32) {
    const double step = as_real<double>(new_centers[at]) - as_real<double>(centers[at]);
    squares += step * step;
    centers[at] = new_centers[at];
  }
  const float drift = rounded_up<float>(sqrt(warp_sum(squares)) * 1.000001);
  if (threadIdx.x != 0) return;
  drifts[blockIdx.x] = drift;
  atomicMax(reinterpret_cast<int*>(max_drift), __float_as_int(drift));  // Positive floats order as their bits do.
}

constexpr int kLoosenThreads = 256;
constexpr int kRowsPerThread = 8;

// Hamerly's test: a row's gap shrinks by at most its own centre's drift plus the largest drift. Rows whose gap may have
// closed are queued, in an order that varies and does not matter. A block takes its room in the queue all at once.
KERNEL loosen_bounds(const int* labels, const float* drifts, const float* max_drift, int n, float* gaps, int* queue,
                     int* queue_length) {
  __shared__ int unsettled[kLoosenThreads * kRowsPerThread], n_unsettled, queue_start;
  if (threadIdx.x == 0) n_unsettled = 0;
  __syncthreads();
  const unsigned first = blockIdx.x * kLoosenThreads * kRowsPerThread + threadIdx.x;
  float new_gaps[kRowsPerThread];  // All the loads come first, so that they wait for memory together.
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const unsigned row = min(first + i * kLoosenThreads, unsigned(n - 1));
    const float gap = first + i * kLoosenThreads < n ? gaps[row] : 0;
    new_gaps[i] = __fsub_rd(gap, __fadd_ru(drifts[labels[row]], *max_drift));
  }
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const unsigned row = first + i * kLoosenThreads;
    if (row >= n) break;
    if (new_gaps[i] > 0) gaps[row] = new_gaps[i];
    else unsettled[atomicAdd(&n_unsettled, 1)] = row;
  }
  __syncthreads();
  if (threadIdx.x == 0) queue_start = atomicAdd(queue_length, n_unsettled);
  __syncthreads();
  for (int i = threadIdx.x; i < n_unsettled; i += kLoosenThreads) queue[queue_start + i] = unsettled[i];
}
