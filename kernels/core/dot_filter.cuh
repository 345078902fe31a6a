// The dot-product filter: squared distances as |x|² + |y|² − 2 x·y on tensor cores, over the copies from pack.cu.
//
// Each warp takes 32 rows against all the tile's columns. A *step* multiplies one 64-byte segment of each row and
// column. Segments are prefetched into a ring of shared-memory stages (multistage pipelining, as in CUTLASS), which
// keeps turning from one column tile to the next.
#pragma once
#include "core/precisions.cuh"

template <class Precision, int Warps, int Columns, int Stages> struct Filter {
  using Real = typename Precision::Real;
  using Stats = typename Precision::Stats;
  using Margin = typename Precision::Margin;
  static constexpr bool kSquared = true;
  static constexpr bool kFilters = true;
  static constexpr int kThreads = 32 * Warps;
  static constexpr int kBlocks = 1;
  static constexpr int kLanes = 4, kMyRows = 4, kMyColumns = Columns / 4;
  static constexpr int kRows = kThreads, kColumns = Columns;
  static constexpr int kRowsAtOnce = kThreads / 4;  // Four threads copy one segment.

  struct Stage {
    Segment xs[kRows], ys[Columns];
    Stats stats[Columns];  // Filled in a tile's last step.
  };
  static constexpr int kSharedBytes = Stages * sizeof(Stage);
  static_assert(Stages >= 2 && Columns <= kThreads && Columns % 16 == 0, "no such tile");

  // The layout of an m16n8 accumulator.
  __device__ static int my_row(int r) { return threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 + r * 8; }
  __device__ static int my_column(int c) { return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }
  __device__ static Margin margin(const Pairs& pairs, int row) { return {pairs, row}; }
  __device__ static unsigned pitch(const Packed& packed) { return packed.width * Precision::kBytes; }

  const Pairs& pairs;
  Span ahead;          // The tiles not yet fetched,
  int ahead_step = 0;  // and the step of the first one to fetch next.
  int write_stage = 0, read_stage = 0;
  // If the ring holds the rows a whole number of times, they stay in place after its first turn. Only halves are ever
  // that short.
  bool ring_fits_rows = Precision::kBytes == 2 && Stages % steps() == 0;
  bool rows_staged = false;
  unsigned sources[4];
  Real norms[kMyRows], factors[kMyRows];
  Real sums[2][Columns / 8][4];

  __device__ __forceinline__ Filter(const Pairs& pairs, unsigned first, Span tiles) : pairs(pairs), ahead(tiles) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sources[i] = pairs.row(first + threadIdx.x / 4 + i * kRowsAtOnce);
    __syncthreads();  // The last rows' stages have been read.
#pragma unroll 1
    for (int i = 1; i < Stages; ++i) fetch();
#pragma unroll
    for (int r = 0; r < kMyRows; ++r) {
      const Stats stats = pairs.packed_x.stats_of<Stats>(pairs.row(first + my_row(r)));
      norms[r] = stats.norm;
      factors[r] = -2 * stats.scale;
    }
  }

  __device__ Real& value(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

  __device__ __forceinline__ void compute(int) {
    each_pair<Filter>([&](int r, int c) { value(r, c) = 0; });
    const Stage* ready = nullptr;
#pragma unroll 1
    for (int step = 0; step < steps(); ++step) {
      ptx::cp_async_wait<Stages - 2>();
      __syncthreads();  // This step's stage is full, and the last step's is free to fill.
      fetch();
      ready = &next_stage(read_stage);
      Precision::multiply(sums, ready->xs + threadIdx.x / 32 * 32, ready->ys);
    }
#pragma unroll
    for (int c = 0; c < kMyColumns; ++c) {
      const Stats& column = ready->stats[my_column(c)];
#pragma unroll
      for (int r = 0; r < kMyRows; ++r)
        value(r, c) = fma(value(r, c) * column.scale, factors[r], norms[r] + column.norm);
    }
  }

  __device__ int steps() const { return pitch(pairs.packed_x) / unsigned(sizeof(Segment)); }

  __device__ static Stage& next_stage(int& cursor) {
    Stage& stage = reinterpret_cast<Stage*>(dynamic_shared)[cursor];
    cursor = cursor + 1 == Stages ? 0 : cursor + 1;
    return stage;
  }

  // Starts copying the next step's segments. It always commits a group, empty or not, so that the waits can count them.
  __device__ __forceinline__ void fetch() {
    if (ahead.begin < ahead.end) {
      Stage& stage = next_stage(write_stage);
      const unsigned place = threadIdx.x / 4;
      const unsigned tile_start = ahead.begin * Columns;
      const unsigned last = pairs.y.count - 1;
      const int part = swizzled(place, threadIdx.x % 4);
      const int offset = (4 * ahead_step + threadIdx.x % 4) * sizeof(uint4);
      const auto copy = [&](Segment& to, const Packed& from, unsigned long long row) {
        ptx::cp_async_16(&to.parts[part], from.values + offset + row * pitch(pairs.packed_x));
      };
      if (!rows_staged) {
#pragma unroll
        for (int i = 0; i < 4; ++i) copy(stage.xs[place + i * kRowsAtOnce], pairs.packed_x, sources[i]);
      }
#pragma unroll
      for (int base = 0; base < Columns; base += kRowsAtOnce) {
        if (Columns % kRowsAtOnce != 0 && base + place >= Columns) break;
        copy(stage.ys[base + place], pairs.packed_y, min(tile_start + base + place, last));
      }
      if (++ahead_step == steps()) {
        if (threadIdx.x < Columns)
          ptx::cp_async_16(&stage.stats[threadIdx.x], pairs.packed_y.stats + min(tile_start + threadIdx.x, last));
        ahead_step = 0;
        ++ahead.begin;
        rows_staged |= write_stage == 0 && ring_fits_rows;
      }
    }
    ptx::cp_async_commit();
  }
};
