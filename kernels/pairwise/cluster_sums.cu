// Distances summed by label, for the silhouette.
//
// The columns come sorted by cluster. A block takes a tile of rows, and sweeps one cluster after another.
// Blocks along z share out the clusters. A row's own cluster has one writer, and the least mean is an atomic minimum,
// so the result does not depend on the order in which blocks run.
#include "core/column_range.cuh"

constexpr int kRun = 512;  // The most distances that a thread sums in the loop's own type: under 2^-15 of error.

// Sums a run of one cluster's columns. One thread finishes a given row after every run, so `totals` needs no barrier.
template <class Loop> struct SumByCluster : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = Loop::kFilters;
  static constexpr Real kTolerance = kIsDouble<Real> ? 6e-10 : 6e-5;
  struct State {
    Real sum;
    Real trusted;  // Estimates from here up are accurate enough.
  };
  const Pairs& pairs;
  Span cluster;
  bool is_first_run, is_last_run;  // Of the cluster.
  double *totals, *own, *nearest;
  Finisher<Real, Loop::kFilters || !kIsDouble<Real>> finisher = {pairs.metric};

  __device__ State start(int row) const {
    if constexpr (Loop::kFilters) return {0, Loop::margin(pairs, row).trusted_from(kTolerance)};
    else return {0, 0};
  }

  __device__ __forceinline__ bool add(State& state, int row, int column, Real sum) const {
    const bool trusted = !kDoubts || sum >= state.trusted;
    state.sum += trusted ? finisher(sum) : 0;
    return !trusted;
  }

  __device__ void settle(State& state, int row, int column, double sum) const { state.sum += finisher(Real(sum)); }

  __device__ void merge(State& state, const State& other) const { state.sum += other.sum; }

  __device__ void finish(const State& state, int row, int place) const {
    const double total = state.sum + (is_first_run ? 0 : totals[place]);
    totals[place] = total;
    if (!is_last_run) return;
    if (own && cluster.begin <= row && row < cluster.end) {
      own[row] = total;
    } else {  // Doubles that are not negative are ordered as their bits are.
      const unsigned long long mean = __double_as_longlong(total / (cluster.end - cluster.begin));
      atomicMin(reinterpret_cast<unsigned long long*>(nearest + row), mean);
    }
  }
};

// `nearest` starts at infinity. With no `own`, the rows are not the columns, and belong to none of the clusters.
ROOMY_TILE_KERNEL cluster_distances(Pairs pairs, const int* starts, int k, double* own, double* nearest) {
  __shared__ double totals[Loop::kRows];
  constexpr int kColumns = kRun * Loop::kLanes;
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    for (int c = blockIdx.z; c < k; c += gridDim.z) {
      const Span cluster = {starts[c], starts[c + 1]};
      for (int start = cluster.begin, count; start < cluster.end; start += count) {
        count = min(kColumns, cluster.end - start);
        const Pairs run = with_columns<Loop>(pairs, start, count);
        const bool is_first = start == cluster.begin;
        const bool is_last = start + count == cluster.end;
        reduce_tile<Loop>(run, first, SumByCluster<Loop>{{}, run, cluster, is_first, is_last, totals, own, nearest});
      }
    }
  });
}
