// The nearest column of each row, exactly, with the sums of k-means fused in.
//
// `argmin` keeps each row's two least estimates. If their margins do not overlap the row is decided; if they do it
// is queued. `recheck` sweeps the queued rows again, and takes the reference sum of just those columns that could win.
// After each tile the block moves the rows that changed label between the sums.
#include "centroids/fixed_sums.cuh"
#include "core/minimum.cuh"
#include "core/loops.cuh"

// Mirrors `ArgminOutputs` in argmin.py.
struct ArgminOutputs {
  int* labels;  // With totals and a queue, these are read too: the old labels, or negative for none.
  // Positive: at least how much farther, in distance, the second column is than the first. Otherwise nothing is
  // known, and for a queued row it is minus a bound on the least reference sum.
  float* gaps;
  int* doubtful;
  int* n_doubtful;
  Totals totals;  // Only for squared distances.
};

constexpr int kDoubtful = -1;

// Keeping the two least estimates takes five operations for each; this takes three. A thread's columns come in groups.
// The second least estimate is in another group than the least, or at another offset in the same group. So it is
// enough to know the two least of the groups' minima, and each offset's minimum over all the groups.
template <class Loop> struct Argmin : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kPure = true;
  static constexpr int kGroup = Loop::kMyColumns < 4 ? Loop::kMyColumns : 4;
  struct State {
    TwoLeast<Real> groups;  // Labelled by their first columns.
    Real by_offset[kGroup];
  };
  const Pairs& pairs;
  float* gaps;
  int* labels;  // By place in the tile.

  __device__ State start(int row) const {
    State state = {TwoLeast<Real>::none()};
#pragma unroll
    for (int i = 0; i < kGroup; ++i) state.by_offset[i] = infinity<Real>();
    return state;
  }

  __device__ __forceinline__ void add_group(State& state, int first_column, const Real (&sums)[kGroup]) const {
    Real least = sums[0];
#pragma unroll
    for (int i = 1; i < kGroup; ++i) least = min(least, sums[i]);
    state.groups.take(least, first_column);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) state.by_offset[i] = min(state.by_offset[i], sums[i]);
  }

  // Ties need no care here: they leave no gap, so they are rechecked.
  __device__ __forceinline__ TwoLeast<Real> conclude(const State& state) const {
    TwoLeast<Real> offsets = TwoLeast<Real>::none();
#pragma unroll
    for (int i = 0; i < kGroup; ++i) offsets.take(state.by_offset[i], Loop::my_column(i) - Loop::my_column(0));
    return {offsets.best, min(offsets.second, state.groups.second), state.groups.label + offsets.label};
  }

  __device__ void merge(TwoLeast<Real>& state, const TwoLeast<Real>& other) const { state.take(other); }

  __device__ __forceinline__ void finish(const TwoLeast<Real>& state, int row, int place) const {
    const auto margin = Loop::margin(pairs, row);
    const Real best = margin.high(state.best);
    const Real second = margin.low(state.second);
    const float near = rounded_up<float>(best);
    const float far = min(rounded_down<float>(second), 0x1p126f);
    // The factors cover these roundings, and the reference's own, which could reorder distances a hair apart.
    const float gap = near < far ? root(far) * 0.999998f - root(near) * 1.000002f : 0;
    labels[place] = best < second ? state.label : kDoubtful;
    gaps[row] = best < second ? gap : -near;
  }
};

template <class Loop> struct Recheck : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true;
  static constexpr bool kPure = true;
  struct State {
    double best;
    Real cutoff;
    int label;
  };
  const Pairs& pairs;
  float* gaps;
  int* labels;  // By place in the tile.

  __device__ State start(int row) const {
    return {infinity<double>(), Loop::margin(pairs, row).high(-gaps[row]), 0x7fffffff};
  }

  __device__ bool add(State& state, int row, int column, Real sum) const { return sum <= state.cutoff; }

  __device__ void settle(State& state, int row, int column, double sum) const {
    if (sum < state.best || (sum == state.best && column < state.label)) {
      state.best = sum;
      state.label = column;
    }
  }

  __device__ void merge(State& state, const State& other) const { settle(state, 0, other.label, other.best); }

  __device__ void finish(const State& state, int row, int place) const {
    labels[place] = state.label;
    gaps[row] = 0;
  }
};

// A row belongs to one block, so only the queue's counter and the sums are shared, and both are atomic.
template <class Loop, class R>
__device__ __forceinline__ void assign(const Pairs& pairs, const ArgminOutputs& outputs) {
  constexpr int kPlaces = (Loop::kRows - 1) / Loop::kThreads + 1;  // Of the tile, for each thread.
  __shared__ int labels[Loop::kRows];
  __shared__ int n_moves;
  __shared__ Move moves[Loop::kRows];
  LabelSums label_sums{outputs.totals, pairs.x, reinterpret_cast<unsigned*>(dynamic_shared + Loop::kSharedBytes)};
  // In a first iteration every row enters the sums, so none need be listed. Only the direct loops get that code.
  const bool summing = outputs.totals.sums;
  const bool all_enter = summing && !pairs.queue && Loop::kSquared && !Loop::kFilters && !R::kDoubts;
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    int rows[kPlaces], old[kPlaces];  // Asked for now, so that they arrive during the sweep.
#pragma unroll
    for (int i = 0; i < kPlaces; ++i) {
      rows[i] = pairs.row(first + threadIdx.x + i * Loop::kThreads);
      old[i] = summing && pairs.queue ? outputs.labels[rows[i]] : kDoubtful;
    }
    reduce_tile<Loop>(pairs, first, R{{}, pairs, outputs.gaps, labels});
    if (threadIdx.x == 0) n_moves = 0;  // The sweep's barriers have parted this from the last tile's moves.
    __syncthreads();
    const unsigned count = min(pairs.end() - first, unsigned(Loop::kRows));
#pragma unroll
    for (int i = 0; i < kPlaces; ++i) {
      const unsigned place = threadIdx.x + i * Loop::kThreads;
      if (place >= count) break;
      if (labels[place] == kDoubtful) {
        outputs.labels[rows[i]] = old[i];
        outputs.doubtful[atomicAdd(outputs.n_doubtful, 1)] = rows[i];
      } else if (labels[place] != old[i]) {
        outputs.labels[rows[i]] = labels[place];
        if (!summing || all_enter) continue;
        moves[atomicAdd(&n_moves, 1)] = {rows[i], old[i], labels[place]};
        const long long size = (long long)pairs.x.features * pairs.x.bytes;
        for (int at = 0; Loop::kFilters && at < size; at += 128)  // The filter has read only the half copy.
          ptx::prefetch(static_cast<const char*>(pairs.x.data) + rows[i] * size + at);
      }
    }
    if (all_enter) {
      label_sums.apply<false>(count, [&](int i) { return Move{int(first + i), -1, labels[i]}; });
    } else if (Loop::kSquared) {
      __syncthreads();
      label_sums.apply<true>(n_moves, [&](int i) { return moves[i]; });
    }
  });
  label_sums.close();
}

TILE_KERNEL argmin(Pairs pairs, ArgminOutputs outputs) { assign<Loop, Argmin<Loop>>(pairs, outputs); }

TILE_KERNEL recheck(Pairs pairs, ArgminOutputs outputs) { assign<Loop, Recheck<Loop>>(pairs, outputs); }
