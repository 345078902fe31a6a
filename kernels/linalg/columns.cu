// Passes over the values of the rows: their range of magnitudes, and their sums by column.
#include "core/rows.cuh"
#include "core/warp.cuh"

// Magnitudes are ordered as their bits are, with infinity and NaN on top. `found` starts at zero, and ends as the
// largest magnitude and minus the least that is not zero, both in `Bits`' wrapping arithmetic.
template <class Bits> __global__ void extent(const Bits* values, long long count, unsigned long long* found) {
  constexpr Bits kAllButSign = Bits(~Bits(0)) >> 1;
  Bits largest = 0, negated_least = 0;
#pragma unroll 8
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const Bits magnitude = values[i] & kAllButSign;
    const Bits negated = Bits(0) - magnitude;
    largest = magnitude > largest ? magnitude : largest;
    negated_least = negated > negated_least ? negated : negated_least;
  }
  const unsigned long long top = warp_max<32, unsigned long long>(largest);
  const unsigned long long bottom = warp_max<32, unsigned long long>(negated_least);
  if (threadIdx.x % 32 != 0) return;
  atomicMax(found, top);
  atomicMax(found + 1, bottom);
}

// CuPy's own conversion flushes denormals to zero.
KERNEL widen(const float* values, long long count, double* out) {
#pragma unroll 4
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    out[i] = as_real<double>(values[i]);
}

// A block takes `columns` features of several rows at a time, and writes its own sums: `partial` is (gridDim.x, 2, d).
KERNEL column_moments(RowsView x, const double* pivot, int columns, double* partial) {
  __shared__ double sums[256][2];
  const int groups = blockDim.x / columns;
  const int group = threadIdx.x / columns;
  const int f = blockIdx.y * columns + threadIdx.x % columns;
  double sum = 0, squares = 0;
  if (group < groups && f < x.features) {
    const double center = pivot[f];
#pragma unroll 4
    for (long long row = blockIdx.x * groups + group; row < x.count; row += gridDim.x * groups) {
      const double value = x.value(row, f) - center;
      sum += value;
      squares += value * value;
    }
  }
  sums[threadIdx.x][0] = sum;
  sums[threadIdx.x][1] = squares;
  __syncthreads();
  if (group > 0 || f >= x.features) return;
  for (int g = 1; g < groups; ++g) {
    sum += sums[g * columns + threadIdx.x][0];
    squares += sums[g * columns + threadIdx.x][1];
  }
  double* out = partial + 2LL * blockIdx.x * x.features + f;
  out[0] = sum;
  out[x.features] = squares;
}
