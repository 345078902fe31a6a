// A round of fuzzy c-means. For each tile of rows, a block stores the squared distances in its lines (moments.cuh),
// turns each row's into weights, and adds them up. A wide round is made of matrix products, around `weigh_rows`.
#include "core/loops.cuh"
#include "soft/moments.cuh"
#include "soft/memberships.cuh"

template <class Real> struct KeepInLines : Reduction {
  struct State {
    int place;
  };
  Real* lines;
  int first, pitch;

  __device__ State start(int row) const { return {row - first}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    lines[(long long)column * pitch + state.place] = sum;
    return false;
  }
};

// Mirrors `Check` in fuzzy.py.
struct Check {
  const void* before;  // The old centres, laid out as the new.
  void* tiles;         // A set of lines for each block, for the distances to them.
  int* decided;
  double tol;
};

// As many blocks as fit with no spills. They hide one another's loads and barriers.
template <class Loop>
constexpr int kResident = kIsDouble<typename Loop::Real> || Loop::kMyColumns > 4 ? 1 : __CUDA_ARCH__ < 900 ? 3 : 4;

// Blocks share `decided` with no ordering. It only ever rises, and a block that misses the news checks for longer.
template <class Loop> __global__ void __launch_bounds__(kSoftThreads, kResident<Loop>)
fuzzy_round(Pairs pairs, const double* row_weights, double m, Check check, Soft soft) {
  using Real = typename Loop::Real;
  static_assert(Loop::kThreads == kSoftThreads && Loop::kSharedBytes == 0, "the lines take the dynamic shared memory");
  MomentSums<Real, Order::kFirst> sums(soft, pairs.x, threadIdx.x);
  Real* const old_lines = check.tiles ? soft.lines<Real>(check.tiles, blockIdx.x) : nullptr;
  const Real exponent = 1 / (m - 1);
  double objective = 0, crispness = 0;
  bool checks = old_lines, moved = false;
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    Real* const lines = soft.lines_of<Real>(first);
    // This barrier also ends the last tile's sums.
    checks = __syncthreads_or(threadIdx.x == 0 && checks && !atomicOr(check.decided, 0));
#pragma unroll 1
    for (int old = checks; old >= 0; --old) {
      Pairs some = pairs;
      some.y.data = old ? check.before : pairs.y.data;
      reduce_tile<Loop>(some, first, KeepInLines<Real>{{}, old ? old_lines : lines, int(first), soft.pitch()});
    }
    __syncthreads();
#pragma unroll 1
    for (int place = threadIdx.x; place < Loop::kRows; place += kSoftThreads) {
      const FuzzyRow<Real, 1> row{lines + place, soft.k, soft.pitch(), exponent};
      if (first + place >= pairs.x.count) {
        for (int j = 0; j < soft.k; ++j) row[j] = 0;
        continue;
      }
      const Real importance = row_weights ? row_weights[first + place] : 1;
      if (checks && importance > 0 && row.differs({old_lines + place, soft.k, soft.pitch(), exponent}, check.tol)) {
        if (!moved) atomicOr(check.decided, 1);
        moved = true;
      }
      const Real scale = row.weigh(importance, m, objective, crispness, [&](int j, Real weight) { row[j] = weight; });
      row.each([&](int j, Real weight) { row[j] = weight * scale; });
    }
    __syncthreads();
    sums.add(first, lines);
  });
  sums.flush();
  soft.tally(0, objective), soft.tally(1, crispness), soft.tally(2, moved);
}

// Mirrors `Factors` in fuzzy.py. `weights`ᵀ × `gaps` is the first moments about `origin`, and last, the masses.
struct Factors {
  const double* origin;
  double* weights;  // (n, k)
  double* gaps;     // (n, d + 1)
};

// Turns the (n, k) squared distances into the two factors, with a warp to a row. `before` may be null, or hold those to
// the old centres. Only the tallies of `soft` are used, and its k.
template <class Real>
__global__ void weigh_rows(Rows x, Real* squares, Real* before, double tol, const double* row_weights, double m,
                           Factors factors, Soft soft) {
  const int k = soft.k, d = x.features, warps = blockDim.x / 32;
  const Real exponent = 1 / (m - 1);
  double objective = 0, crispness = 0;
  bool moved = false;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < x.count; i += gridDim.x * warps) {
    const FuzzyRow<Real, 32> row{squares + i * k, k, 1, exponent};
    const Real importance = row_weights ? row_weights[i] : 1;
    if (before && importance > 0) moved |= row.differs({before + i * k, k, 1, exponent}, tol);
    const auto put = [&](int j, Real weight) { factors.weights[i * k + j] = weight; };
    const double scale = row.weigh(importance, m, objective, crispness, put);
    for (int f = threadIdx.x % 32; f <= d; f += 32)
      factors.gaps[i * (d + 1) + f] = f < d ? scale * (x.value(i, f) - factors.origin[f]) : scale;
  }
  soft.tally(0, objective), soft.tally(1, crispness), soft.tally(2, moved);
}
