// Centred products for PCA, and kernel functions for kernel PCA. Wide products are cuBLAS's; these are the passes that
// it would need a copy for, or that are too narrow for its tiles.
#include "core/column_range.cuh"

// Writes x − mean. The difference is taken in float64, so that a large mean costs no digits.
template <class Real> __global__ void center(Rows x, const double* mean, Real* out) {
  const long long count = (long long)x.count * x.features, step = (long long)gridDim.x * blockDim.x;
  const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const int turn = step % x.features;
  int row = first / x.features, f = first % x.features;
  const int rows_on = step / x.features;
#pragma unroll 4
  for (long long at = first; at < count; at += step) {
    out[at] = Real(x.value(row, f) - mean[f]);
    const bool wraps = f + turn >= x.features;
    f += wraps ? turn - x.features : turn, row = unsigned(row) + rows_on + wraps;
  }
}

constexpr int kScatterThreads = 256, kStagedQuads = 1024;

// The scatter matrix of up to 64 features, in one read of the rows.
//
// A block stages centred rows in shared memory. Each thread owns a 4 × 4 square on or above the diagonal, and where
// there are fewer squares than threads, *groups* of threads share out the staged rows. A thread sums one stage in
// `Real` and the stages in float64. `partial` is zeroed, with one (4 quads)² matrix for each group of each block.
template <class Real>
__global__ void __launch_bounds__(kScatterThreads) scatter(Rows x, const double* mean, double* partial) {
  __shared__ Quad<Real> staged[kStagedQuads];
  const int quads = (x.features + 3) / 4, squares = quads * (quads + 1) / 2, height = kStagedQuads / quads;
  const int groups = kScatterThreads / squares, group = threadIdx.x / squares;
  int down = 0, across = threadIdx.x % squares;
  while (across >= quads - down) across -= quads - down, ++down;
  across += down;

  double totals[4][4] = {};
  for (long long first = (long long)blockIdx.x * height; first < x.count; first += (long long)gridDim.x * height) {
    const int count = min(x.count - first, (long long)height);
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
      const Quad<Real> a = staged[row * quads + down], b = staged[row * quads + across];
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = fma(a.at[i / 4], b.at[i % 4], sums[i / 4][i % 4]);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
  }
  if (group >= groups) return;
  double* mine = partial + ((long long)blockIdx.x * groups + group) * 16 * quads * quads;
#pragma unroll
  for (int i = 0; i < 16; ++i) mine[(4 * down + i / 4) * 4 * quads + 4 * across + i % 4] = totals[i / 4][i % 4];
}

// These mirror `Form` and `Similarity` in the backend protocol.
enum class Form : int { kGaussian, kPolynomial, kSigmoid };
struct Similarity {
  Form form;
  double gamma, degree, coef0;
};

template <class Real> __device__ __forceinline__ Real exponential(Real value) {
  if constexpr (kIsDouble<Real>) return exp(value); else return expf(value);
}

// Turns squared distances (for a Gaussian) or dot products (for the others) into kernel values, in place.
template <class Real> __global__ void similarities(Real* values, long long count, Similarity similarity) {
  const Real gamma = similarity.gamma, coef0 = similarity.coef0;
  const bool whole = similarity.degree < 64 && similarity.degree == int(similarity.degree);
  const int degree = whole ? int(similarity.degree) : 0;
  for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    Real base = fma(gamma, values[at], coef0), result = 1;
    if (similarity.form == Form::kGaussian) result = exponential(-gamma * values[at]);
    else if (similarity.form == Form::kSigmoid) result = tanh(base);
    else if (!whole) result = power(base, similarity.degree);
    else for (int left = degree; left; left /= 2, base *= base) result *= left & 1 ? base : 1;
    values[at] = result;
  }
}

constexpr int kVectors = 8;

// The Gaussian kernel matrix times eight vectors, with no matrix: for few features, working an entry out again takes
// less time than reading it. A narrow loop's threads all meet the same column, so its weights are one broadcast load.
template <class Loop> struct GaussianProduct : Reduction {
  using Real = typename Loop::Real;
  static_assert(Loop::kLanes == 1, "there is no merge");
  struct State {
    Real sums[kVectors];
  };
  Real gamma;
  const Quad<Real>* __restrict__ vectors;
  Real* out;

  __device__ State start(int row) const { return {}; }

  __device__ __forceinline__ bool add(State& state, int row, int column, Real sum) const {
    const Real value = exponential(-gamma * sum);
#pragma unroll
    for (int q = 0; q < kVectors / 4; ++q) {
      const Quad<Real> weights = vectors[(long long)column * (kVectors / 4) + q];
#pragma unroll
      for (int i = 0; i < 4; ++i) state.sums[4 * q + i] = fma(value, weights.at[i], state.sums[4 * q + i]);
    }
    return false;
  }

  __device__ void finish(const State& state, int row, int place) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) out[(long long)row * kVectors + i] = state.sums[i];
  }
};

// Blocks along z take `share` columns each, and write their own (rows, kVectors) part of `partial`.
ROOMY_TILE_KERNEL gaussian_times(Pairs pairs, double gamma, const Quad<typename Loop::Real>* vectors, int share,
                                 typename Loop::Real* partial) {
  using Real = typename Loop::Real;
  const int start = blockIdx.z * share;
  const Pairs part = with_columns<Loop>(pairs, start, min(share, pairs.y.count - start));
  Real* out = partial + (long long)blockIdx.z * pairs.x.count * kVectors;
  reduce<Loop>(part, GaussianProduct<Loop>{{}, Real(gamma), vectors + (long long)start * (kVectors / 4), out});
}
