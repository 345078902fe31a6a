// The parts of a k-means round around argmin.cu: which rows need a look, and the new centres.
#include "core/reduce.cuh"

// One warp bounds from above how far one centre moved, and then moves it. `farthest` starts at zero.
template <class Real> __global__ void drift(int d, Real* centers, float* drifts, float* farthest, const Real* after) {
  double squares = 0;
  for (long long at = (long long)blockIdx.x * d + threadIdx.x; at < (blockIdx.x + 1LL) * d; at += 32) {
    const double step = as_real<double>(after[at]) - as_real<double>(centers[at]);
    squares += step * step, centers[at] = after[at];
  }
  const float moved = rounded_up<float>(sqrt(warp_sum(squares)) * 1.000001);
  if (threadIdx.x != 0) return;
  drifts[blockIdx.x] = moved;
  atomicMax(reinterpret_cast<int*>(farthest), __float_as_int(moved));
}

constexpr int kScreenRows = 8;  // For each of a block's 256 threads.

// Hamerly's test: a row's gap shrinks by at most its own centre's move plus the longest move. Rows whose gap may have
// closed are queued, in an order that varies and does not matter. A block takes its room in the queue all at once.
KERNEL screen(const int* labels, const float* drifts, const float* farthest, int n, float* gaps, int* queue,
              int* queue_length) {
  __shared__ int open_rows[256 * kScreenRows], count, base;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  const unsigned first = blockIdx.x * 256 * kScreenRows + threadIdx.x;
  float left[kScreenRows];
#pragma unroll
  for (int i = 0; i < kScreenRows; ++i) {
    const unsigned row = min(first + i * 256, unsigned(n - 1));
    left[i] = __fsub_rd(first + i * 256 < n ? gaps[row] : 0, __fadd_ru(drifts[labels[row]], *farthest));
  }
#pragma unroll
  for (int i = 0; i < kScreenRows; ++i) {
    const unsigned row = first + i * 256;
    if (row >= n) break;
    if (left[i] > 0) gaps[row] = left[i]; else open_rows[atomicAdd(&count, 1)] = row;
  }
  __syncthreads();
  if (threadIdx.x == 0) base = atomicAdd(queue_length, count);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += 256) queue[base + i] = open_rows[i];
}

// One warp divides one centre's sums, rounding exactly as `FixedPoint.decode` does. `moves` gets the centre's squared
// move, or -1 if it has no weight.
template <class Real>
__global__ void means(const long long* sums, int limbs, int bits, double scale, double weight_scale, int d,
                      const Real* before, Real* after, double* moves) {
  const long long* digits = sums + (long long)blockIdx.x * limbs * (d + 1);
  const long long radix = 1LL << bits;
  const auto decoded = [&](int f) {
    double total = 0;
    long long carry = 0;
    for (int limb = limbs - 1; limb >= 0; --limb) {
      const long long digit = digits[(long long)limb * (d + 1) + f] + carry;
      carry = limb ? (digit + radix / 2) >> bits : 0;
      total = __dadd_rn(total / radix, double(digit - carry * radix));
    }
    return total;
  };
  const double weight = decoded(d) / weight_scale;
  double squares = 0;
  for (int f = threadIdx.x; f < d; f += 32) {
    const long long at = (long long)blockIdx.x * d + f;
    const Real old = before[at], mean = weight > 0 ? Real(decoded(f) / scale / weight) : old;
    after[at] = mean;
    squares += (double(mean) - old) * (double(mean) - old);
  }
  squares = warp_sum(squares);
  if (threadIdx.x == 0) moves[blockIdx.x] = weight > 0 ? squares : -1;
}

// A mini-batch step, with a block to a centre. The block lists its rows a tile at a time, in order, so that the result
// is repeatable; then each thread adds up its own features.
template <class Real>
__global__ void nudge(Rows x, const double* weights, const int* labels, Real* centers, double* counts) {
  __shared__ unsigned members[32];  // A mask for each warp's rows.
  const int j = blockIdx.x;
  double count = counts[j];
  for (long long first = 0; first < x.count; first += blockDim.x) {
    const long long mine = first + threadIdx.x;
    const bool member = mine < x.count && labels[mine] == j;
    const double gained = block_sum(!member ? 0 : weights ? weights[mine] : 1);  // Its barriers guard `members` too.
    const unsigned mask = __ballot_sync(kWholeWarp, member);
    if (threadIdx.x % 32 == 0) members[threadIdx.x / 32] = mask;
    __syncthreads();
    count += gained;
    for (int f = threadIdx.x; f < x.features && gained > 0; f += blockDim.x) {
      Real& center = centers[(long long)j * x.features + f];
      double pull = 0;
      for (unsigned warp = 0; warp < blockDim.x / 32; ++warp)
        for (unsigned left = members[warp]; left; left &= left - 1) {
          const int row = first + 32 * warp + __ffs(left) - 1;
          pull += (weights ? weights[row] : 1) * (x.value(row, f) - center);
        }
      center += pull / count;
    }
  }
  if (threadIdx.x == 0) counts[j] = count;
}
