// Each row's nearest in another component, among given distances: the entries values[starts[i] + j] for i < j.
#include "core/minimum.cuh"

constexpr int kWarps = 8;

// A block takes 32 rows. Their entries before the diagonal lie in 32 neighbouring columns, which are read a lane to
// each; those after it are read a warp to a row. So every load is coalesced.
template <class Real>
__global__ void nearest_in_condensed(const Real* values, const long long* starts, const int* components, int n,
                                     int* nearest, double* weights) {
  __shared__ Least before_diagonal[kWarps][32];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int top = blockIdx.x * 32;
  const auto entry = [&](int i, int j) {
    return components[i] == components[j] ? infinity<double>() : as_real<double>(values[starts[i] + j]);
  };

  Least best = Least::none();
  const int column = top + lane;
#pragma unroll 4
  for (int i = warp; i < (column < n ? column : 0); i += kWarps) best.take({entry(i, column), i});
  before_diagonal[warp][lane] = best;
  __syncthreads();

  for (int i = top + warp; i < min(top + 32, n); i += kWarps) {
    best = before_diagonal[lane % kWarps][i - top];
#pragma unroll 4
    for (int j = i + 1 + lane; j < n; j += 32) best.take({entry(i, j), j});
    best = warp_least(best);
    if (lane == 0) {
      nearest[i] = best.key;
      weights[i] = best.value;
    }
  }
}
