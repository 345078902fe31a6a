// The kernel functions of kernel PCA.
#include "core/column_range.cuh"

// These mirror the backend protocol's.
enum class KernelKind : int { kGaussian, kPolynomial, kSigmoid };
struct KernelFunction {
  KernelKind kind;
  double gamma, degree, coef0;
};

template <class Real> __device__ __forceinline__ Real exponential(Real value) {
  if constexpr (kIsDouble<Real>) return exp(value);
  else return expf(value);
}

// By repeated squaring.
template <class Real> __device__ __forceinline__ Real whole_power(Real base, int degree) {
  Real result = 1;
  for (; degree; degree /= 2) {
    result *= degree % 2 ? base : 1;
    base *= base;
  }
  return result;
}

// Turns squared distances (for a Gaussian) or dot products (for the others) into kernel values, in place.
template <class Real> __global__ void apply_function(Real* values, long long count, KernelFunction function) {
  const Real gamma = function.gamma;
  const Real coef0 = function.coef0;
  const bool whole = function.degree < 64 && function.degree == int(function.degree);
  for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    const Real base = fma(gamma, values[at], coef0);
    if (function.kind == KernelKind::kGaussian) values[at] = exponential(-gamma * values[at]);
    else if (function.kind == KernelKind::kSigmoid) values[at] = tanh(base);
    else if (whole) values[at] = whole_power(base, int(function.degree));
    else values[at] = power(base, function.degree);
  }
}

constexpr int kVectors = 8;

// The Gaussian kernel matrix times eight vectors, with no matrix: for few features, working an entry out again takes
// less time than reading it. A narrow loop's threads are all at the same column, so its weights are one broadcast load.
template <class Loop> struct GaussianMatmul : Reduction {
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

// Blocks along z take `width` columns each, and write their own (rows, kVectors) part of `partial`.
ROOMY_TILE_KERNEL gaussian_matmul(Pairs pairs, double gamma, const Quad<typename Loop::Real>* vectors, int width,
                                  typename Loop::Real* partial) {
  using Real = typename Loop::Real;
  const int start = blockIdx.z * width;
  const Pairs part = with_columns<Loop>(pairs, start, min(width, pairs.y.count - start));
  Real* out = partial + (long long)blockIdx.z * pairs.x.count * kVectors;
  reduce<Loop>(part, GaussianMatmul<Loop>{{}, Real(gamma), vectors + (long long)start * (kVectors / 4), out});
}
