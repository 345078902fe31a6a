// Fuzzy memberships in two sweeps over a block's rows: their normalizers, then the memberships. The second finds the
// rows in cache, and nothing but the result is written.
//
// Wide rows take one sweep of pairwise/store.cu instead, and then `memberships_in_place`.
#include "core/loops.cuh"
#include "soft/memberships.cuh"

template <class Real> struct FindNormalizers : Reduction {
  using State = Normalizer<Real>;
  Real exponent;
  State* normalizers;  // By place in the tile.

  __device__ State start(int row) const { return {infinity<Real>(), 0}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    merge(state, {sum, 1});
    return false;
  }

  // As in an online softmax, the total of the farther side is rescaled to the nearer side's least distance.
  __device__ void merge(State& state, const State& other) const {
    const Real least = min(state.least, other.least);
    const Real rescale = ratio_power(least, max(state.least, other.least), exponent);
    const bool other_is_nearer = other.least < state.least;
    state = {least, other_is_nearer ? state.total * rescale + other.total : other.total * rescale + state.total};
  }

  __device__ void finish(const State& state, int row, int place) const { normalizers[place] = state; }
};

template <class Real> struct WriteMemberships : Reduction {
  struct State {
    Real least, inverse_total;
  };
  Real exponent;
  const Normalizer<Real>* normalizers;
  int first, k;
  void* out;
  bool doubles;

  __device__ State start(int row) const { return {normalizers[row - first].least, 1 / normalizers[row - first].total}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    const Real membership = ratio_power(state.least, sum, exponent) * state.inverse_total;
    write_real(element<Real>(out, doubles, (long long)row * k + column), doubles, membership, true);
    return false;
  }
};

// `exponent` is 1 / (m − 1).
TILE_KERNEL memberships(Pairs pairs, double exponent, void* out, bool doubles) {
  using Real = typename Loop::Real;
  __shared__ Normalizer<Real> normalizers[Loop::kRows];
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    reduce_tile<Loop>(pairs, first, FindNormalizers<Real>{{}, Real(exponent), normalizers});
    __syncthreads();
    const WriteMemberships<Real> write{{}, Real(exponent), normalizers, int(first), pairs.y.count, out, doubles};
    reduce_tile<Loop>(pairs, first, write);
  });
}

// Turns an (n, k) matrix of squared distances into memberships, with a warp to a row.
template <class Real> __global__ void memberships_in_place(Real* matrix, int n, int k, double exponent) {
  const long long i = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (i >= n) return;
  const FuzzyRow<Real, 32> row{matrix + i * k, k, 1, Real(exponent)};
  const Normalizer<Real> normalizer = row.normalizer();
  const Real inverse = 1 / normalizer.total;
  row.each([&](int j, Real square) { row[j] = ratio_power(normalizer.least, square, row.exponent) * inverse; });
}
