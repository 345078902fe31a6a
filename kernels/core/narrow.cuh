// The direct loop for squared distances over few features. Each thread keeps whole rows in registers, so they are
// read once and no lane has anything to merge. Columns are broadcast from shared memory.
#pragma once
#include "core/direct.cuh"

template <class Real_, int Features, int MyRows> struct Narrow {
  using Real = Real_;
  using Margin = DirectMargin<Real>;
  static constexpr bool kSquared = true;
  static constexpr bool kFilters = false;
  static constexpr int kThreads = 128;
  static constexpr int kBlocks = Features <= 4 ? 6 : 3;
  static constexpr int kSharedBytes = 0;
  static constexpr int kLanes = 1, kMyRows = MyRows, kMyColumns = 4;
  static constexpr int kRows = kThreads * MyRows, kColumns = 4;
  static constexpr int kQuads = Features / 4;
  static constexpr int kStagedTiles = kThreads / kColumns;  // Each thread stages one column.

  __device__ static int my_row(int r) { return threadIdx.x + r * kThreads; }
  __device__ static int my_column(int c) { return c; }
  __device__ static Margin margin(const Pairs& pairs, int row) { return pairs; }

  const Pairs& pairs;
  int first_tile;
  Quad<Real> mine[MyRows][kQuads] = {};
  Real sums[MyRows][kColumns];

  __device__ __forceinline__ Narrow(const Pairs& pairs, unsigned first, Span tiles)
      : pairs(pairs), first_tile(tiles.begin) {
    int sources[MyRows];
#pragma unroll
    for (int r = 0; r < MyRows; ++r) sources[r] = pairs.row(first + my_row(r));
    pairs.x.visit<Real>([&](auto rows) {
#pragma unroll
      for (int i = 0; i < MyRows * kQuads; ++i)
        mine[i / kQuads][i % kQuads] = rows.quad(sources[i / kQuads], i % kQuads * 4);
    });
  }

  __device__ Real& value(int r, int c) { return sums[r][c]; }

  __device__ __forceinline__ void compute(int tile) {
    __shared__ Quad<Real> staged[kQuads][kThreads];
    const int features = pairs.x.features;
    const int offset = (tile - first_tile) % kStagedTiles * kColumns;
    if (offset == 0) {
      __syncthreads();
      const int column = pairs.column(tile * kColumns, threadIdx.x);
#pragma unroll 1
      for (int f = 0; f < features; f += 4) staged[f / 4][threadIdx.x] = pairs.y.quad<Real>(column, f);
      __syncthreads();
    }
    each_pair<Narrow>([&](int r, int c) { sums[r][c] = 0; });
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      if (q > 0 && 4 * q >= features) break;
      Quad<Real> theirs[kColumns];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) theirs[c] = staged[q][offset + c];
#pragma unroll
      for (int f = 0; f < 4; ++f) {
        if (f == 2 && 4 * q + 2 >= features) break;  // Points in the plane do half the work.
        each_pair<Narrow>([&](int r, int c) {
          const Real gap = mine[r][q].at[f] - theirs[c].at[f];
          sums[r][c] = fma(gap, gap, sums[r][c]);
        });
      }
    }
  }
};
