// Unfolds given distances, the entries values[starts[i] + j] for i < j, into a square matrix.
#include "core/rows.cuh"

constexpr int kSide = 32;
constexpr int kWarps = 8;

// A block copies a tile above the diagonal, and transposes it in shared memory to write its mirror.
template <class Real>
__global__ void unfold(const Real* values, const long long* starts, int n, bool squared, double* matrix) {
  __shared__ double tile[kSide][kSide + 1];  // The padding avoids bank conflicts.
  if (blockIdx.x < blockIdx.y) return;
  const long long top = blockIdx.y * kSide;
  const long long left = blockIdx.x * kSide;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  for (int offset = warp; offset < kSide; offset += kWarps) {
    const long long i = top + offset, j = left + lane;
    if (i > j || j >= n) continue;
    const double value = i < j ? as_real<double>(values[starts[i] + j]) : 0;
    tile[offset][lane] = squared ? value * value : value;
    matrix[i * n + j] = tile[offset][lane];
  }
  __syncthreads();
  for (int offset = warp; offset < kSide; offset += kWarps) {
    const long long i = top + lane, j = left + offset;
    if (i < j && j < n) matrix[j * n + i] = tile[lane][offset];
  }
}
