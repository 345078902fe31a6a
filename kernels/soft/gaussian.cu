// The E-step of a Gaussian mixture. For each tile of rows, a block writes the components' costs in its lines
// (moments.cuh), turns each row's into responsibilities, and adds them up.
//
// Each thread keeps to its own two rows until the sums. All lanes read the same parameters at once, four to a load,
// and each load serves at least eight operations.
//
// A wide round with diagonal factors is two matrix products instead, with `lift` before them and `share_rows` between.
#include "soft/moments.cuh"

constexpr int kMyRows = 2, kTileRows = kMyRows * kSoftThreads, kPitch = kTileRows + 4;
template <class Real> constexpr int kAtOnce = 24 / sizeof(Real);  // Components with diagonal factors. More would spill.

// Mirrors `Components` in mixtures.py. The arrays are those of `Gaussians.packed` in the backend protocol, but with
// diagonal factors, these and the means are laid out as (groups, quads of features, kAtOnce, 4).
template <class Real> struct Components {
  const Real *means, *factors, *offsets;
  Quad<Real>* transposed;  // Room for each block's tile of rows.
  int* labels;             // Null, like `costs`, in a round.
  Real* costs;
  double negligible;
  int spherical;  // Whether each diagonal is one number repeated.
};

// Turns one row's k costs, `pitch` apart, into responsibilities (or zeros, unless it is `live`), and returns its own
// cost. `Lanes` neighbouring lanes share it; `label` gets the lane's cheapest. An overflowed cost counts as kCeiling.
template <int Lanes, class Real>
__device__ __forceinline__ Real to_shares(Real* cells, int k, long long pitch, Real negligible, bool live, int& label) {
  constexpr Real kCeiling = Real(kIsDouble<Real> ? 0x1p1000 : 0x1p120);
  const int lane = threadIdx.x % Lanes;
  Real least = kCeiling, total = 0;
  for (int j = lane; j < k; j += Lanes)
    label = cells[j * pitch] < least ? j : label, least = min(least, cells[j * pitch]);
  least = -warp_max<Lanes>(-least);
  for (int j = lane; j < k; j += Lanes) {
    const Real share = exp2(least - min(cells[j * pitch], kCeiling));
    total += cells[j * pitch] = share > negligible ? share : 0;
  }
  total = warp_sum<Lanes>(total);
  const Real scale = live ? 1 / total : 0;
  for (int j = lane; j < k; j += Lanes) cells[j * pitch] *= scale;
  return least - log2(total);
}

template <class Real> struct Costs {
  static constexpr int kQuads = 16 / sizeof(Real);  // Of a factor's columns, in registers at a time.
  const Rows& x;
  const Components<Real>& of;
  int k, width;
  unsigned first;
  Real* cells;  // The thread's first row's; its second's are kSoftThreads further on.

  __device__ int my_row(int r) const { return min(first + threadIdx.x + r * kSoftThreads, unsigned(x.count - 1)); }
  __device__ Real& cell(int j, int r) const { return cells[(long long)j * kPitch + r * kSoftThreads]; }

  // Components read the rows again and again, so they are first copied to where a warp's loads coalesce.
  __device__ __forceinline__ const Quad<Real>* transpose() const {
    Quad<Real>* const mine = of.transposed + (long long)blockIdx.x * (width / 4) * kTileRows + threadIdx.x;
#pragma unroll 1
    for (int f = 0; f < width; f += 4)
      for (int r = 0; r < kMyRows; ++r) mine[f / 4 * kTileRows + r * kSoftThreads] = x.quad<Real>(my_row(r), f);
    return mine;
  }

  // The sums of several components stay in registers through all the features, so each cell is written once.
  // A `Spherical` factor waits until then, which saves one operation in three.
  template <bool Spherical> __device__ __forceinline__ void diagonal(const Quad<Real>* mine) const {
#pragma unroll 1
    for (int group = 0; group < k; group += kAtOnce<Real>) {
      Real sums[kAtOnce<Real>][kMyRows] = {};
      const Real *means = of.means + (long long)group * width, *factors = of.factors + (long long)group * width;
#pragma unroll 1
      for (int f = 0; f < width; f += 4) {
        const Quad<Real> values[kMyRows] = {mine[f / 4 * kTileRows], mine[f / 4 * kTileRows + kSoftThreads]};
#pragma unroll
        for (int j = 0; j < kAtOnce<Real>; ++j) {
          const long long at = (long long)f * kAtOnce<Real> + 4 * j;
          const Quad<Real> mean = quad_at(means + at), factor = quad_at(factors + at);
#pragma unroll
          for (int i = 0; i < 4 * kMyRows; ++i) {
            const Real gap = values[i % kMyRows].at[i / kMyRows] - mean.at[i / kMyRows];
            const Real z = Spherical ? gap : gap * factor.at[i / kMyRows];
            sums[j][i % kMyRows] = fma(z, z, sums[j][i % kMyRows]);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce<Real> * kMyRows; ++i) {
        const int j = group + i / kMyRows, r = i % kMyRows;
        const Real factor = Spherical ? factors[i / kMyRows * 4] : 1;
        if (j < k) cell(j, r) = sums[i / kMyRows][r] * factor * factor + of.offsets[j];
      }
    }
  }

  __device__ __forceinline__ void triangular(const Quad<Real>* mine) const {
    for (int j = 0; j < k; ++j) {
      Real sums[kMyRows] = {};
      for (int slab = 0; slab < width; slab += 4 * kQuads) add_columns(mine, j, slab, sums);
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) cell(j, r) = sums[r] + of.offsets[j];
    }
  }

  // Adds the squares of a slab of the columns of (row − mean) × factor.
  __device__ __forceinline__ void add_columns(const Quad<Real>* mine, int j, int slab, Real (&sums)[kMyRows]) const {
    Real z[kMyRows][4 * kQuads] = {};
    const Real* const strips = of.factors + ((long long)j * width + slab) * width;
    for (int f = 0; f < min(slab + 4 * kQuads, width); f += 4) {
      const Quad<Real> mean = quad_at(of.means + (long long)j * width + f);
      Quad<Real> gaps[kMyRows];
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) {
        gaps[r] = mine[f / 4 * kTileRows + r * kSoftThreads];
#pragma unroll
        for (int i = 0; i < 4; ++i) gaps[r].at[i] -= mean.at[i];
      }
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        if (slab + 4 * q < f || slab + 4 * q >= width) continue;  // Below the diagonal, or past the edge.
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Quad<Real> factor = quad_at(strips + 4 * (q * width + f + i));
#pragma unroll
          for (int c = 0; c < 4; ++c)
#pragma unroll
            for (int r = 0; r < kMyRows; ++r) z[r][4 * q + c] = fma(gaps[r].at[i], factor.at[c], z[r][4 * q + c]);
        }
      }
    }
#pragma unroll
    for (int c = 0; c < 4 * kQuads; ++c)
#pragma unroll
      for (int r = 0; r < kMyRows; ++r) sums[r] = fma(z[r][c], z[r][c], sums[r]);
  }

  // Turns a row's costs into responsibilities, and returns its own cost.
  __device__ __forceinline__ Real normalise(int r) const {
    const unsigned row = first + threadIdx.x + r * kSoftThreads;
    int label = 0;
    const Real cost = to_shares<1>(&cell(0, r), k, kPitch, Real(of.negligible), row < x.count, label);
    if (row >= x.count) return 0;
    if (of.labels) of.labels[row] = label, of.costs[row] = cost;
    return cost;
  }
};

template <class Real, int kOrder>
__global__ void __launch_bounds__(kSoftThreads, kIsDouble<Real> || __CUDA_ARCH__ < 900 ? 1 : 3)
mixture_round(Rows x, Components<Real> components, Soft soft) {
  MomentSums<Real, Order(kOrder)> sums(soft, x, threadIdx.x);
  double total = 0;
  for (unsigned first = blockIdx.x * kTileRows; first < x.count; first += gridDim.x * kTileRows) {
    Real* const lines = soft.lines_of<Real>(first);
    const Costs<Real> costs{x, components, soft.k, sums.width, first, lines + threadIdx.x};
    if constexpr (Order(kOrder) == Order::kProducts) costs.triangular(costs.transpose());
    else if (components.spherical) costs.template diagonal<true>(costs.transpose());
    else costs.template diagonal<false>(costs.transpose());
#pragma unroll 1
    for (int r = 0; r < kMyRows; ++r) total += costs.normalise(r);
    __syncthreads();
    sums.add(first, lines);
    __syncthreads();
  }
  sums.flush();
  soft.tally(0, total);
}

// A warp to a row. It writes the gaps from `origin`, their squares, a one, and a zero that keeps lines aligned.
KERNEL lift(Rows x, const double* origin, double* lifted) {
  const int d = x.features, warps = blockDim.x / 32, lane = threadIdx.x % 32;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < x.count; i += gridDim.x * warps) {
    double* const out = lifted + i * (2 * d + 2);
#pragma unroll 4
    for (int f = lane; f < d; f += 32) {
      const double gap = x.value(i, f) - origin[f];
      out[f] = gap, out[d + f] = gap * gap;
    }
    if (lane < 2) out[2 * d + lane] = lane == 0;
  }
}

// Turns (n, k) costs into responsibilities, with a warp to a row. Only the tallies of `soft` are used, and its k.
KERNEL share_rows(double* costs, int n, double negligible, Soft soft) {
  const int warps = blockDim.x / 32;
  double total = 0;
  int label = 0;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < n; i += gridDim.x * warps)
    total += to_shares<32>(costs + i * soft.k, soft.k, 1, negligible, true, label);
  soft.tally(0, threadIdx.x % 32 == 0 ? total : 0);
}
