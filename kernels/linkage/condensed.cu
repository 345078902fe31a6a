// Passes over distances that were given: the entries values[starts[i] + j] for i < j.
#include "core/minimum.cuh"

// A block of 256 threads copies a square of 32 × 32 above the diagonal, and turns it on chip to write its mirror.
template <class Real> __global__ void unfold(const Real* values, const long long* starts, int n, bool squared, double* matrix) {
  __shared__ double square[32][33];
  if (blockIdx.x < blockIdx.y) return;
  const long long top = blockIdx.y * 32, side = blockIdx.x * 32, lane = threadIdx.x % 32;
  for (int line = threadIdx.x / 32; line < 32; line += 8) {
    const long long i = top + line, j = side + lane;
    if (i > j || j >= n) continue;
    const double value = i < j ? as_real<double>(values[starts[i] + j]) : 0;
    matrix[i * n + j] = square[line][lane] = squared ? value * value : value;
  }
  __syncthreads();
  for (int line = threadIdx.x / 32; line < 32; line += 8) {
    const long long i = top + lane, j = side + line;
    if (i < j && j < n) matrix[j * n + i] = square[lane][line];
  }
}

// A block of 256 threads takes 32 rows. Their entries before the diagonal lie in 32 neighbouring columns, which are
// read a lane to each; those after it are read a warp to a row. So every load is coalesced.
template <class Real>
__global__ void nearest_outside(const Real* values, const long long* starts, const int* groups, int n, int* nearest, double* least) {
  __shared__ Least before[8][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, top = blockIdx.x * 32;
  const auto entry = [&](int i, int j) { return groups[i] == groups[j] ? infinity<double>() : as_real<double>(values[starts[i] + j]); };
  Least best = Least::none();
#pragma unroll 4
  for (int i = warp; i < (top + lane < n ? top + lane : 0); i += 8) best.take({entry(i, top + lane), i});
  before[warp][lane] = best;
  __syncthreads();
  for (int i = top + warp; i < min(top + 32, n); i += 8) {
    best = before[lane % 8][i - top];
#pragma unroll 4
    for (int j = i + 1 + lane; j < n; j += 32) best.take({entry(i, j), j});
    best = warp_least(best);
    if (lane == 0) nearest[i] = best.key, least[i] = best.value;
  }
}
