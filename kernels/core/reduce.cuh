// Reductions over tiles of pairwise distances.
//
// A *loop* (direct.cuh, narrow.cuh, dot_filter.cuh) estimates the sums of one tile of pairs, and leaves each thread a
// small block of them in registers. A *reduction* says what to keep. `reduce_tile` joins any loop to any reduction.
//
// A loop offers:
//   Real, Margin                    the type of its estimates, and of the bound on their error
//   kRows x kColumns                the block's tile, and kMyRows x kMyColumns, the thread's part of it
//   kLanes                          how many neighbouring lanes share each row
//   kThreads, kBlocks, kSharedBytes its launch bounds, and the dynamic shared memory that it takes
//   kSquared, kFilters              whether it serves only `Core::kSquared`, and whether it reads the packed copies
//   my_row(r), my_column(c)         the place in the tile of the thread's r-th row and c-th column, in rising order
//   margin(pairs, row)              a Margin: if s is a pair's estimate or its reference sum, then the other one lies
//                                   in [margin.low(s), margin.high(s)]. Both ends rise with s.
//   Loop(pairs, first, columns)     takes the rows from position `first`, against a span of column tiles
//   compute(tile), value(r, c)      estimates the span's tiles, in order
#pragma once
#include "core/metric.cuh"
#include "core/warp.cuh"

// Rows as dot_filter.cuh reads them, written by pack.cu. Mirrors `Packed` in arguments.py.
struct Packed {
  const char* values;
  const uint4* stats;     // One for each row, as precisions.cuh defines it.
  const float* max_norm;  // Of halves: the largest squared norm.
  int width;              // Features, padded with zeros to a multiple of 32.

  template <class Stats> __device__ Stats stats_of(int row) const {
    return reinterpret_cast<const Stats*>(stats)[row];
  }
};

// Which pairs a launch covers: some rows of x, against every row of y (the *columns*). Mirrors `Pairs` in arguments.py.
struct Pairs {
  RowsView x, y;
  Metric metric;
  Packed packed_x, packed_y;  // Only for the filter.
  const int* queue;           // The rows to visit, or null for all.
  const int* queue_length;
  unsigned begin, limit;      // The positions, in the queue or in x, that this launch covers.
  int upper;                  // Skip tiles that lie wholly below the diagonal. Not with a queue.

  __device__ unsigned end() const { return queue ? min(limit, unsigned(*queue_length)) : limit; }

  // A position past the end repeats the last row, so that loads need no guard.
  __device__ int row(unsigned position) const {
    position = min(position, end() - 1);
    return queue ? queue[position] : position;
  }

  __device__ int column(int tile_start, int offset) const { return tile_start + min(offset, y.count - 1 - tile_start); }
};

struct Span {
  int begin, end;
};

// The defaults of a reduction. It must add:
//   struct State                            what one thread knows about one row
//   State start(row)
//   bool add(state, row, column, estimate)  returns true to doubt the pair, when its estimate cannot decide
// If it ever doubts, it sets kDoubts and adds:
//   void settle(state, row, column, sum)    gets a doubted pair's reference sum, some time before the merge
// `add` runs in an unrolled tile, so keep it to a few instructions. Columns come in no particular order.
struct Reduction {
  static constexpr bool kDoubts = false;
  // Set this if `add` touches nothing but its state, and an infinite estimate changes nothing. Ragged tiles then run
  // the same unguarded code as full ones, and `add` may see a column past the end, with an infinite estimate.
  static constexpr bool kPure = false;
  // Set this, and add `Real farthest(state)`, if `add` ignores every estimate above that and most lie above it. The
  // filter then takes one operation for such a pair.
  static constexpr bool kPrunes = false;
  // A pure reduction that never doubts may set this above 1. It then gets so many of a thread's columns at once:
  //   void add_group(state, first_column, estimates)
  static constexpr int kGroup = 1;
  // Turns a state into what `merge` and `finish` take, once the thread has seen all its columns.
  template <class State> __device__ State conclude(const State& state) const { return state; }
  // Takes in what another thread knows about the same row.
  template <class State> __device__ void merge(State&, const State& other) const {}
  // Runs in one thread for each row; `place` is the row's place in the tile. If the grid has several blocks along
  // y, each takes a share of the columns and finishes the row once.
  template <class State> __device__ void finish(const State&, int row, int place) const {}
};

template <class Loop, class Visit> __device__ __forceinline__ void each_pair(Visit visit) {
#pragma unroll
  for (int i = 0; i < Loop::kMyRows * Loop::kMyColumns; ++i) visit(i % Loop::kMyRows, i / Loop::kMyRows);
}

// The branch between columns also stops the assembler from starting so many pairs at once that it spills.
template <class Loop, class Visit> __device__ __forceinline__ void each_live_pair(int columns_left, Visit visit) {
#pragma unroll
  for (int c = 0; c < Loop::kMyColumns; ++c) {
    if (Loop::my_column(c) >= columns_left) break;
#pragma unroll
    for (int r = 0; r < Loop::kMyRows; ++r) visit(r, c);
  }
}

// This block's share of the column tiles, for the rows from position `first`.
template <class Loop> __device__ __forceinline__ Span column_tiles(const Pairs& pairs, unsigned first) {
  const int tiles = (pairs.y.count - 1) / Loop::kColumns + 1;
  const int share = (tiles - 1) / gridDim.y + 1;
  const int begin = blockIdx.y * share;
  const int diagonal = pairs.upper ? first / Loop::kColumns : 0;
  return {max(begin, diagonal), min(begin + share, tiles)};
}

// Indexing registers at run time would move them to the stack, so this selects instead.
template <class T, int N> __device__ __forceinline__ T pick(const T (&values)[N], int index) {
  T picked = values[0];
#pragma unroll
  for (int i = 1; i < N; ++i) picked = i == index ? values[i] : picked;
  return picked;
}

// One thread's doubted pairs. A reference sum holds up the whole warp, so doubts wait here until some lane has no
// more room or the sweep ends, and then all lanes work through theirs side by side.
template <class Loop> struct Doubts {
  static constexpr int N = Loop::kMyRows;
  static constexpr int kRoom = 8;
  int waiting = 0;

  // Bit c of `fresh[r]` marks a pair of the tile just added. The whole warp must call this.
  template <class Settle>
  __device__ __forceinline__ void take(unsigned (&fresh)[N], int tile_start, bool last, Settle settle) {
    __shared__ int columns[kRoom][Loop::kThreads];
    __shared__ unsigned char my_rows[kRoom][Loop::kThreads];
    for (bool overflow = true; overflow;) {
      unsigned left = 0;
#pragma unroll
      for (int r = 0; r < N; ++r) {
#pragma unroll 1
        for (; fresh[r] && waiting < kRoom; fresh[r] &= fresh[r] - 1, ++waiting) {
          my_rows[waiting][threadIdx.x] = r;
          columns[waiting][threadIdx.x] = tile_start + Loop::my_column(__ffs(fresh[r]) - 1);
        }
        left |= fresh[r];
      }
      overflow = __any_sync(kWholeWarp, left != 0);
      if (!overflow && !last) return;
#pragma unroll 1
      for (; waiting > 0; --waiting) settle(my_rows[waiting - 1][threadIdx.x], columns[waiting - 1][threadIdx.x]);
    }
  }
};

// Runs a reduction over the tile of rows from position `first`. The whole block must call it.
template <class Loop, class R>
__device__ __forceinline__ void reduce_tile(const Pairs& pairs, unsigned first, const R& reduction) {
  using Real = typename Loop::Real;
  constexpr int N = Loop::kMyRows;
  static_assert(Loop::kMyColumns <= 32, "a row's doubts fit one word");
  const Span tiles = column_tiles<Loop>(pairs, first);
  if (tiles.begin >= tiles.end) return;
  const int rows_left = pairs.end() - first;
  Loop loop(pairs, first, tiles);
  int rows[N];
  typename R::State states[N];
#pragma unroll
  for (int r = 0; r < N; ++r) {
    rows[r] = pairs.row(first + Loop::my_row(r));
    states[r] = reduction.start(rows[r]);
  }

  [[maybe_unused]] Doubts<Loop> doubts;
  for (int tile = tiles.begin; tile < tiles.end; ++tile) {
    loop.compute(tile);
    const int tile_start = tile * Loop::kColumns;
    const int columns_left = pairs.y.count - tile_start;
    unsigned doubted[N] = {};
    const auto add = [&](int r, int c) {
      const int column = tile_start + Loop::my_column(c);
      if constexpr (R::kGroup == 1) {
        if (reduction.add(states[r], rows[r], column, loop.value(r, c))) doubted[r] |= 1u << c;
      } else if (c % R::kGroup == 0) {
        Real estimates[R::kGroup];
#pragma unroll
        for (int i = 0; i < R::kGroup; ++i) estimates[i] = loop.value(r, c + i);
        reduction.add_group(states[r], column, estimates);
      }
    };
    if constexpr (R::kPrunes && Loop::kFilters) {  // Skip a row if even its least estimate is too far.
#pragma unroll
      for (int r = 0; r < N; ++r) {
        Real least = loop.value(r, 0);
#pragma unroll
        for (int c = 1; c < Loop::kMyColumns; ++c) least = min(least, loop.value(r, c));
        if (least > reduction.farthest(states[r]) || Loop::my_row(r) >= rows_left) continue;
#pragma unroll
        for (int c = 0; c < Loop::kMyColumns; ++c)
          if (Loop::my_column(c) < columns_left) add(r, c);
      }
    } else if constexpr (R::kPure) {  // Add every pair, with infinity for the columns past the end.
      unsigned live = ~0u;  // A bit for each of this thread's columns.
      if (columns_left < Loop::kColumns) {
#pragma unroll
        for (int c = 0; c < Loop::kMyColumns; ++c) live &= Loop::my_column(c) < columns_left ? ~0u : ~(1u << c);
        each_pair<Loop>([&](int r, int c) {
          const bool is_live = (live >> c) & 1;
          loop.value(r, c) = is_live ? loop.value(r, c) : infinity<Real>();
        });
      }
      each_pair<Loop>(add);
#pragma unroll
      for (int r = 0; r < N; ++r) doubted[r] &= Loop::my_row(r) < rows_left ? live : 0;
    } else if (rows_left >= Loop::kRows) {  // A full tile of rows needs no guard on them.
      each_live_pair<Loop>(columns_left, add);
    } else {
      each_live_pair<Loop>(columns_left, [&](int r, int c) {
        if (Loop::my_row(r) < rows_left) add(r, c);
      });
    }
    if constexpr (R::kDoubts) {
      doubts.take(doubted, tile_start, tile + 1 == tiles.end, [&](int r, int column) {
        const int row = pick(rows, r);
        auto state = pick(states, r);
        const double sum = reference_sum<Loop::kSquared>(pairs.x, row, pairs.y, column, pairs.metric);
        reduction.settle(state, row, column, sum);
#pragma unroll
        for (int i = 0; i < N; ++i) states[i] = i == r ? state : states[i];
      });
    }
  }

  // Merge what the lanes of each row know.
  decltype(reduction.conclude(states[0])) results[N];
#pragma unroll
  for (int r = 0; r < N; ++r) {
    results[r] = reduction.conclude(states[r]);
#pragma unroll
    for (int step = 1; step < Loop::kLanes; step *= 2) reduction.merge(results[r], exchange(results[r], step));
  }
#pragma unroll
  for (int base = 0; base < N; base += Loop::kLanes) {  // The lanes that shared some rows finish one each.
    const int r = base + threadIdx.x % Loop::kLanes;
    if (r < N && Loop::my_row(r) < rows_left) reduction.finish(pick(results, r), pick(rows, r), Loop::my_row(r));
  }
}

// Calls `visit(first)` for each tile of rows that falls to this block.
template <class Loop, class Visit> __device__ __forceinline__ void for_each_tile(const Pairs& pairs, Visit visit) {
  const unsigned end = pairs.end();
  for (unsigned first = pairs.begin + blockIdx.x * Loop::kRows; first < end; first += gridDim.x * Loop::kRows)
    visit(first);
}

template <class Loop, class R> __device__ __forceinline__ void reduce(const Pairs& pairs, const R& reduction) {
  for_each_tile<Loop>(pairs, [&](unsigned first) { reduce_tile<Loop>(pairs, first, reduction); });
}

// A bound as a loop's own type, rounded outwards. Adding the least normal float outlasts flushing to zero.
template <class Real, class T> __device__ __forceinline__ Real rounded_up(T value) {
  if constexpr (kIsDouble<Real>) return value;
  else return __fadd_ru(kIsDouble<T> ? __double2float_ru(value) : float(value), 0x1p-126f);
}

template <class Real, class T> __device__ __forceinline__ Real rounded_down(T value) {
  if constexpr (kIsDouble<Real> || !kIsDouble<T>) return value;
  else return __double2float_rd(value);
}
