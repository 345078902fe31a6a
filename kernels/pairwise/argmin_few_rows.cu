// The nearest column for rows too few to fill the GPU. Blocks share out the columns, in two sweeps: the first bounds
// each row's least reference sum, and the second finds each share's nearest among the columns within that bound.
#include "pairwise/argmin.cu"

template <class Loop> struct BoundLeast : Argmin<Loop> {
  // Negative floats nearer to zero have the lower bits.
  __device__ void finish(const TwoLeast<typename Loop::Real>& state, int row, int place) const {
    const float near = rounded_up<float>(Loop::margin(this->pairs, row).high(state.best));
    atomicMin(reinterpret_cast<unsigned*>(this->gaps + row), unsigned(__float_as_int(-near)));
  }
};

template <class Loop> struct ShareArgmin : Recheck<Loop> {
  double* sums;
  int shares;

  __device__ void finish(const typename Recheck<Loop>::State& state, int row, int place) const {
    const long long at = (long long)row * shares + blockIdx.y;
    sums[at] = state.best;
    this->labels[at] = state.label;
  }
};

// `gaps` starts at minus infinity, and ends as `ArgminOutputs` describes it for a queued row.
TILE_KERNEL bound_least(Pairs pairs, float* gaps) {
  reduce<Loop>(pairs, BoundLeast<Loop>{{{}, pairs, gaps, nullptr}});
}

// `sums` and `labels` are (rows, shares), and `sums` starts at infinity.
ROOMY_TILE_KERNEL argmin_by_share(Pairs pairs, float* gaps, int shares, double* sums, int* labels) {
  reduce<Loop>(pairs, ShareArgmin<Loop>{{{}, pairs, gaps, labels}, sums, shares});
}
