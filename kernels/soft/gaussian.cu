// The E-step of a Gaussian mixture. For each tile of rows, a block writes each component's neg_log2_joint (see
// `Gaussians` in protocol/soft.py), turns each row's into responsibilities, and adds up the moments (moments.cuh).
//
// Each thread keeps to its own two rows until the sums. All lanes read the same parameters at once, four to a load,
// and each load serves at least eight operations.
//
// A step with many features and diagonal components is two matrix products instead, with `quadratic_features` before
// them and `responsibilities_in_place` between.
#include "soft/moments.cuh"

constexpr int kMyRows = 2;
constexpr int kTileRows = kMyRows * kSoftThreads;
constexpr int kPitch = kTileRows + 4;
template <class Real> constexpr int kAtOnce = 24 / sizeof(Real);  // Components with diagonal factors. More would spill.

// Mirrors `DeviceGaussians` in gaussian.py. The arrays are those of `PackedGaussians` in soft_layout.py, except that
// diagonal factors, and their means, are laid out as (k / kAtOnce, quads of features, kAtOnce, 4).
template <class Real> struct DeviceGaussians {
  const Real *means, *factors, *offsets;
  Quad<Real>* transposed;  // Room for each block's tile of rows.
  int* labels;             // Null, like the next, when only the sums are wanted.
  Real* neg_log2_likelihoods;
  double negligible;
  int spherical;  // Whether each diagonal is one number repeated.
};

// Replaces one row's k values of neg_log2_joint, `pitch` apart, by their softmax (or by zeros, unless it `is_row`), and
// returns its neg_log2_likelihood. `Lanes` neighbouring lanes share the row; `label` gets the lane's most probable.
template <int Lanes, class Real>
__device__ __forceinline__ Real to_responsibilities(Real* cells, int k, long long pitch, Real negligible, bool is_row,
                                                    int& label) {
  constexpr Real kCeiling = Real(kIsDouble<Real> ? 0x1p1000 : 0x1p120);  // What a value that has overflowed counts as.
  const int lane = threadIdx.x % Lanes;
  Real least = kCeiling;
  for (int j = lane; j < k; j += Lanes) {
    label = cells[j * pitch] < least ? j : label;
    least = min(least, cells[j * pitch]);
  }
  least = -warp_max<Lanes>(-least);

  Real total = 0;
  for (int j = lane; j < k; j += Lanes) {
    Real odds = exp2(least - min(cells[j * pitch], kCeiling));  // Against the most probable component.
    odds = odds > negligible ? odds : 0;
    cells[j * pitch] = odds;
    total += odds;
  }
  total = warp_sum<Lanes>(total);

  const Real scale = is_row ? 1 / total : 0;
  for (int j = lane; j < k; j += Lanes) cells[j * pitch] *= scale;
  return least - log2(total);
}

// The E-step of one thread's rows in the tile that starts at `first`.
template <class Real> struct TileEStep {
  static constexpr int kQuads = 16 / sizeof(Real);  // Of a factor's columns, in registers at a time.
  const RowsView& x;
  const DeviceGaussians<Real>& gaussians;
  int k, width;
  unsigned first;
  Real* cells;  // The thread's first row's; its second's are kSoftThreads further on.

  __device__ int my_row(int r) const { return min(first + threadIdx.x + r * kSoftThreads, unsigned(x.count - 1)); }
  __device__ Real& cell(int j, int r) const { return cells[(long long)j * kPitch + r * kSoftThreads]; }

  // Components read the rows again and again, so they are first copied to where a warp's loads coalesce.
  __device__ __forceinline__ const Quad<Real>* transpose() const {
    Quad<Real>* const mine = gaussians.transposed + (long long)blockIdx.x * (width / 4) * kTileRows + threadIdx.x;
#pragma unroll 1
    for (int f = 0; f < width; f += 4)
      for (int r = 0; r < kMyRows; ++r) mine[f / 4 * kTileRows + r * kSoftThreads] = x.quad<Real>(my_row(r), f);
    return mine;
  }

  // The sums of several components stay in registers through all the features, so each cell is written once.
  // A `Spherical` factor waits until then, which saves one operation in three.
  template <bool Spherical> __device__ __forceinline__ void diagonal(const Quad<Real>* mine) const {
#pragma unroll 1
    for (int start = 0; start < k; start += kAtOnce<Real>) {
      Real sums[kAtOnce<Real>][kMyRows] = {};
      const Real* means = gaussians.means + (long long)start * width;
      const Real* factors = gaussians.factors + (long long)start * width;
#pragma unroll 1
      for (int f = 0; f < width; f += 4) {
        const Quad<Real> values[kMyRows] = {mine[f / 4 * kTileRows], mine[f / 4 * kTileRows + kSoftThreads]};
#pragma unroll
        for (int j = 0; j < kAtOnce<Real>; ++j) {
          const long long at = (long long)f * kAtOnce<Real> + 4 * j;
          const Quad<Real> mean = quad_at(means + at);
          const Quad<Real> factor = quad_at(factors + at);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
#pragma unroll
            for (int r = 0; r < kMyRows; ++r) {
              const Real deviation = values[r].at[i] - mean.at[i];
              const Real z = Spherical ? deviation : deviation * factor.at[i];
              sums[j][r] = fma(z, z, sums[j][r]);
            }
          }
        }
      }
#pragma unroll
      for (int j = 0; j < kAtOnce<Real>; ++j) {
#pragma unroll
        for (int r = 0; r < kMyRows; ++r) {
          const Real factor = Spherical ? factors[4 * j] : 1;
          if (start + j < k) cell(start + j, r) = sums[j][r] * factor * factor + gaussians.offsets[start + j];
        }
      }
    }
  }

  __device__ __forceinline__ void triangular(const Quad<Real>* mine) const {
    for (int j = 0; j < k; ++j) {
      Real sums[kMyRows] = {};
      for (int start = 0; start < width; start += 4 * kQuads) add_columns(mine, j, start, sums);
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) cell(j, r) = sums[r] + gaussians.offsets[j];
    }
  }

  // Adds the squares of 4 × kQuads columns of z = (row − mean) × factor, from `start` on.
  __device__ __forceinline__ void add_columns(const Quad<Real>* mine, int j, int start, Real (&sums)[kMyRows]) const {
    Real z[kMyRows][4 * kQuads] = {};
    const Real* const columns = gaussians.factors + ((long long)j * width + start) * width;
    for (int f = 0; f < min(start + 4 * kQuads, width); f += 4) {
      const Quad<Real> mean = quad_at(gaussians.means + (long long)j * width + f);
      Quad<Real> deviations[kMyRows];
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) {
        deviations[r] = mine[f / 4 * kTileRows + r * kSoftThreads];
#pragma unroll
        for (int i = 0; i < 4; ++i) deviations[r].at[i] -= mean.at[i];
      }
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        if (start + 4 * q < f || start + 4 * q >= width) continue;  // Below the diagonal, or past the edge.
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Quad<Real> factor = quad_at(columns + 4 * (q * width + f + i));
#pragma unroll
          for (int c = 0; c < 4; ++c)
#pragma unroll
            for (int r = 0; r < kMyRows; ++r)
              z[r][4 * q + c] = fma(deviations[r].at[i], factor.at[c], z[r][4 * q + c]);
        }
      }
    }
#pragma unroll
    for (int c = 0; c < 4 * kQuads; ++c)
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) sums[r] = fma(z[r][c], z[r][c], sums[r]);
  }

  // Turns a row's cells into responsibilities, and returns its neg_log2_likelihood.
  __device__ __forceinline__ Real normalize(int r) const {
    const unsigned row = first + threadIdx.x + r * kSoftThreads;
    int label = 0;
    const Real neg_log2_likelihood =
        to_responsibilities<1>(&cell(0, r), k, kPitch, Real(gaussians.negligible), row < x.count, label);
    if (row >= x.count) return 0;
    if (gaussians.labels) {
      gaussians.labels[row] = label;
      gaussians.neg_log2_likelihoods[row] = neg_log2_likelihood;
    }
    return neg_log2_likelihood;
  }
};

// With no `buffers.tables`, this is the E-step alone.
template <class Real, int kOrder>
__global__ void __launch_bounds__(kSoftThreads, kIsDouble<Real> || __CUDA_ARCH__ < 900 ? 1 : 3)
em_step(RowsView x, DeviceGaussians<Real> gaussians, SumBuffers buffers) {
  MomentSums<Real, Order(kOrder)> sums(buffers, x, threadIdx.x);
  double neg_log2_likelihood = 0;
  for (unsigned first = blockIdx.x * kTileRows; first < x.count; first += gridDim.x * kTileRows) {
    Real* const cells = buffers.weights_of<Real>(first);
    const TileEStep<Real> tile{x, gaussians, buffers.k, sums.width, first, cells + threadIdx.x};
    if constexpr (Order(kOrder) == Order::kProducts) tile.triangular(tile.transpose());
    else if (gaussians.spherical) tile.template diagonal<true>(tile.transpose());
    else tile.template diagonal<false>(tile.transpose());
#pragma unroll 1
    for (int r = 0; r < kMyRows; ++r) neg_log2_likelihood += tile.normalize(r);
    __syncthreads();
    sums.add(first, cells);
    __syncthreads();
  }
  sums.flush();
  add_scalar(buffers.scalars, kNegLog2Likelihood, neg_log2_likelihood);
}

// A warp to a row. It writes the deviations from `origin`, their squares, a one, and a zero that keeps rows aligned.
KERNEL quadratic_features(RowsView x, const double* origin, double* features) {
  const int d = x.features;
  const int warps = blockDim.x / 32;
  const int lane = threadIdx.x % 32;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < x.count; i += gridDim.x * warps) {
    double* const out = features + i * (2 * d + 2);
#pragma unroll 4
    for (int f = lane; f < d; f += 32) {
      const double deviation = x.value(i, f) - origin[f];
      out[f] = deviation;
      out[d + f] = deviation * deviation;
    }
    if (lane < 2) out[2 * d + lane] = lane == 0 ? 1 : 0;
  }
}

// Turns an (n, k) matrix of neg_log2_joint into responsibilities, with a warp to a row.
KERNEL responsibilities_in_place(double* matrix, int n, int k, double negligible, double* scalars) {
  const int warps = blockDim.x / 32;
  double neg_log2_likelihood = 0;
  int unused_label = 0;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < n; i += gridDim.x * warps)
    neg_log2_likelihood += to_responsibilities<32>(matrix + i * k, k, 1, negligible, true, unused_label);
  add_scalar(scalars, kNegLog2Likelihood, threadIdx.x % 32 == 0 ? neg_log2_likelihood : 0);
}
