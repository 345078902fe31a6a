// Fuzzy memberships in two sweeps over a block's rows: the normaliser, then the shares. The second finds the rows
// in cache, and nothing but the result is written. Wide rows take one sweep of store.cu instead, and then `share_out`.
#include "core/loops.cuh"
#include "soft/memberships.cuh"

template <class Real> struct Normalise : Reduction {
  using State = Normaliser<Real>;
  Real exponent;
  State* by_place;

  __device__ State start(int row) const { return {infinity<Real>(), 0}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    merge(state, {sum, 1});
    return false;
  }

  __device__ void merge(State& state, const State& other) const {
    const Real least = min(state.least, other.least);
    const Real weight = relative_weight(least, max(state.least, other.least), exponent);
    const bool nearer = other.least < state.least;
    state = {least, nearer ? state.total * weight + other.total : other.total * weight + state.total};
  }

  __device__ void finish(const State& state, int row, int place) const { by_place[place] = state; }
};

template <class Real> struct Share : Reduction {
  struct State {
    Real least, inverse_total;
  };
  Real exponent;
  const Normaliser<Real>* by_place;
  int first, k;
  void* out;
  bool doubles;

  __device__ State start(int row) const { return {by_place[row - first].least, 1 / by_place[row - first].total}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    const Real share = relative_weight(state.least, sum, exponent) * state.inverse_total;
    write_real(element<Real>(out, doubles, (long long)row * k + column), doubles, share, true);
    return false;
  }
};

// `exponent` is 1 / (m − 1).
TILE_KERNEL memberships(Pairs pairs, double exponent, void* out, bool doubles) {
  using Real = typename Loop::Real;
  __shared__ Normaliser<Real> by_place[Loop::kRows];
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    reduce_tile<Loop>(pairs, first, Normalise<Real>{{}, Real(exponent), by_place});
    __syncthreads();
    reduce_tile<Loop>(pairs, first, Share<Real>{{}, Real(exponent), by_place, int(first), pairs.y.count, out, doubles});
  });
}

// Turns an (n, k) matrix of squared distances into memberships, in place, with a warp to a row.
template <class Real> __global__ void share_out(Real* matrix, int n, int k, double exponent) {
  const long long number = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (number >= n) return;
  const FuzzyRow<Real, 32> row{matrix + number * k, k, 1, Real(exponent)};
  const Normaliser<Real> normaliser = row.normaliser();
  const Real inverse = 1 / normaliser.total;
  row.each([&](int j, Real square) { row[j] = relative_weight(normaliser.least, square, row.exponent) * inverse; });
}
