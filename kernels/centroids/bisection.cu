// The sums of 2-means. A block takes `columns` features of several rows at a time, and writes sums of its own, so the
// result does not depend on the order of the blocks.
#include "core/rows.cuh"

// For each side, adds up `row − its centre` and the square of that. `partial` is (gridDim.x, 2 powers, 2 sides, d).
KERNEL side_moments(Rows x, const int* labels, const double* centers, int columns, double* partial) {
  __shared__ double by_thread[4][256];
  const int groups = blockDim.x / columns, group = threadIdx.x / columns;
  const int f = blockIdx.y * columns + threadIdx.x % columns;
  double sums[4] = {};
  if (group < groups && f < x.features) {
    const double first = centers[f], second = centers[x.features + f];
#pragma unroll 4
    for (long long row = blockIdx.x * groups + group; row < x.count; row += gridDim.x * groups) {
      const double value = x.value(row, f), a = labels[row] ? 0 : value - first, b = labels[row] ? value - second : 0;
      sums[0] += a, sums[1] += b, sums[2] += a * a, sums[3] += b * b;
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) by_thread[i][threadIdx.x] = sums[i];
  __syncthreads();
  if (group > 0 || f >= x.features) return;
  for (int i = 0; i < 4; ++i) {
    double total = 0;
    for (int g = 0; g < groups; ++g) total += by_thread[i][g * columns + threadIdx.x];
    partial[(4LL * blockIdx.x + i) * x.features + f] = total;
  }
}
