// Products of centred rows. Wide ones are cuBLAS's; these are the passes that it would need a copy for, or that are too
// narrow for its tiles.
#include "core/rows.cuh"
#include "core/warp.cuh"

// Writes x − mean. The difference is taken in float64, so that a large mean costs no digits.
template <class Real> __global__ void center(RowsView x, const double* mean, Real* out) {
  const long long count = (long long)x.count * x.features;
  const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long step = (long long)gridDim.x * blockDim.x;
  // The row and the feature advance with `at`, which saves a division for each value.
  const int row_step = step / x.features;
  const int feature_step = step % x.features;
  int row = first / x.features;
  int f = first % x.features;
#pragma unroll 4
  for (long long at = first; at < count; at += step) {
    out[at] = Real(x.value(row, f) - mean[f]);
    const bool wraps = f + feature_step >= x.features;
    f += wraps ? feature_step - x.features : feature_step;
    row = unsigned(row) + row_step + wraps;
  }
}

constexpr int kScatterThreads = 256;
constexpr int kStagedQuads = 1024;

// The scatter matrix of up to 64 features, in one read of the rows.
//
// A block stages centred rows in shared memory. Each thread owns a 4 × 4 tile on or above the diagonal, and where there
// are fewer tiles than threads, *groups* of threads share out the staged rows. A thread sums one stage in `Real` and
// the stages in float64. `partial` is zeroed, with one (4 quads)² matrix for each group of each block.
template <class Real>
__global__ void __launch_bounds__(kScatterThreads) scatter(RowsView x, const double* mean, double* partial) {
  __shared__ Quad<Real> staged[kStagedQuads];
  const int quads = (x.features + 3) / 4;
  const int stage_rows = kStagedQuads / quads;
  const int tiles = quads * (quads + 1) / 2;
  const int groups = kScatterThreads / tiles;
  const int group = threadIdx.x / tiles;

  // Tiles are numbered along the rows of the upper triangle, each of which is one shorter than the last.
  int tile_row = 0;
  int past_diagonal = threadIdx.x % tiles;
  for (; past_diagonal >= quads - tile_row; ++tile_row) past_diagonal -= quads - tile_row;
  const int tile_column = tile_row + past_diagonal;

  double totals[4][4] = {};
  const long long step = (long long)gridDim.x * stage_rows;
  for (long long first = (long long)blockIdx.x * stage_rows; first < x.count; first += step) {
    const int count = min(x.count - first, (long long)stage_rows);
    __syncthreads();
    x.visit<double>([&](auto rows) {
#pragma unroll 2
      for (int at = threadIdx.x; at < count * quads; at += kScatterThreads) {
        const int f = at % quads * 4;
        const Quad<double> values = rows.quad(first + at / quads, f);
        Quad<Real> centered;
#pragma unroll
        for (int i = 0; i < 4; ++i) centered.at[i] = f + i < x.features ? Real(values.at[i] - mean[f + i]) : 0;
        staged[at] = centered;
      }
    });
    __syncthreads();
    Real sums[4][4] = {};
    for (int row = group; row < count && group < groups; row += groups) {
      const Quad<Real> a = staged[row * quads + tile_row];
      const Quad<Real> b = staged[row * quads + tile_column];
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = fma(a.at[i / 4], b.at[i % 4], sums[i / 4][i % 4]);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
  }
  if (group >= groups) return;
  const int side = 4 * quads;
  double* mine = partial + ((long long)blockIdx.x * groups + group) * side * side;
#pragma unroll
  for (int i = 0; i < 16; ++i) mine[(4 * tile_row + i / 4) * side + 4 * tile_column + i % 4] = totals[i / 4][i % 4];
}
