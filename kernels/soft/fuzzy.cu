// A step of fuzzy c-means. For each tile of rows, a block stores the squared distances to the centres, turns each
// row's into weights, and adds up the weighted rows (moments.cuh).
//
// A step with many features and centres is two matrix products instead, with `fuzzy_operands` between them.
#include "core/loops.cuh"
#include "soft/memberships.cuh"
#include "soft/moments.cuh"

// Stores a tile's squared distances in a (k, pitch) array.
template <class Real> struct StoreSquares : Reduction {
  struct State {
    int place;
  };
  Real* squares;
  int first, pitch;

  __device__ State start(int row) const { return {row - first}; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    squares[(long long)column * pitch + state.place] = sum;
    return false;
  }
};

// Mirrors `MoveCheck` in fuzzy.py. Its pointers are null if there are no old centres to compare with.
struct MoveCheck {
  const void* old_centers;  // Laid out as the new.
  void* old_squares;        // A (k, pitch) array for each block, for the distances to them.
  int* decided;             // Whether any block has found a membership that moved.
  double tol;
};

// As many blocks as fit with no spills. They hide one another's loads and barriers.
template <class Loop> constexpr bool kManyRegisters = kIsDouble<typename Loop::Real> || Loop::kMyColumns > 4;
template <class Loop> constexpr int kResident = kManyRegisters<Loop> ? 1 : __CUDA_ARCH__ < 900 ? 3 : 4;

// Blocks share `decided` with no ordering. It only ever rises, and a block that misses the news compares for longer.
template <class Loop> __global__ void __launch_bounds__(kSoftThreads, kResident<Loop>)
fuzzy_step(Pairs pairs, const double* row_weights, double m, MoveCheck check, SumBuffers buffers) {
  using Real = typename Loop::Real;
  using Row = FuzzyRow<Real, 1>;
  static_assert(Loop::kThreads == kSoftThreads && Loop::kSharedBytes == 0, "the weights take the shared memory");
  MomentSums<Real, Order::kFirst> sums(buffers, pairs.x, threadIdx.x);
  Real* const old_squares = check.old_squares ? buffers.tile_in<Real>(check.old_squares, blockIdx.x) : nullptr;
  const Real exponent = 1 / (m - 1);
  double objective = 0;
  double squared_memberships = 0;
  bool compares = old_squares;
  bool moved = false;
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    Real* const cells = buffers.weights_of<Real>(first);  // Squared distances, and then weights.
    // One thread reads the flag for the block. This barrier also ends the last tile's sums.
    compares = __syncthreads_or(threadIdx.x == 0 && compares && !atomicOr(check.decided, 0));
    // The old centres if need be, and then the new. As a loop, so that the sweep is compiled once.
#pragma unroll 1
    for (int old = compares; old >= 0; --old) {
      Pairs some = pairs;
      some.y.data = old ? check.old_centers : pairs.y.data;
      reduce_tile<Loop>(some, first, StoreSquares<Real>{{}, old ? old_squares : cells, int(first), buffers.pitch()});
    }
    __syncthreads();
#pragma unroll 1
    for (int place = threadIdx.x; place < Loop::kRows; place += kSoftThreads) {
      const Row row{cells + place, buffers.k, buffers.pitch(), exponent};
      if (first + place >= pairs.x.count) {
        for (int j = 0; j < buffers.k; ++j) row[j] = 0;
        continue;
      }
      const Real row_weight = row_weights ? row_weights[first + place] : 1;
      if (compares && row_weight > 0) {
        const Row old_row{old_squares + place, buffers.k, buffers.pitch(), exponent};
        if (row.differs(old_row, check.tol)) {
          if (!moved) atomicOr(check.decided, 1);
          moved = true;
        }
      }
      const auto put = [&](int j, Real weight) { row[j] = weight; };
      const Real scale = row.find_weights(row_weight, m, objective, squared_memberships, put);
      row.each([&](int j, Real weight) { row[j] = weight * scale; });
    }
    __syncthreads();
    sums.add(first, cells);
  });
  sums.flush();
  add_scalar(buffers.scalars, kObjective, objective);
  add_scalar(buffers.scalars, kSquaredMemberships, squared_memberships);
  add_scalar(buffers.scalars, kAnyMoved, moved);
}

// Mirrors `MomentOperands` in fuzzy.py. weightsᵀ × deviations is the first moments about `origin`, and then the masses.
struct MomentOperands {
  const double* origin;
  double* weights;     // (n, k)
  double* deviations;  // (n, d + 1)
};

// Turns (n, k) squared distances into those operands, with a warp to a row. `old_squares` may be null.
template <class Real>
__global__ void fuzzy_operands(RowsView x, int k, Real* squares, Real* old_squares, double tol,
                               const double* row_weights, double m, MomentOperands out, double* scalars) {
  const int d = x.features;
  const int warps = blockDim.x / 32;
  const Real exponent = 1 / (m - 1);
  double objective = 0;
  double squared_memberships = 0;
  bool moved = false;
  for (long long i = blockIdx.x * warps + threadIdx.x / 32; i < x.count; i += gridDim.x * warps) {
    const FuzzyRow<Real, 32> row{squares + i * k, k, 1, exponent};
    const Real row_weight = row_weights ? row_weights[i] : 1;
    if (old_squares && row_weight > 0) moved |= row.differs({old_squares + i * k, k, 1, exponent}, tol);
    const auto put = [&](int j, Real weight) { out.weights[i * k + j] = weight; };
    const double scale = row.find_weights(row_weight, m, objective, squared_memberships, put);
    for (int f = threadIdx.x % 32; f <= d; f += 32)
      out.deviations[i * (d + 1) + f] = f < d ? scale * (x.value(i, f) - out.origin[f]) : scale;
  }
  add_scalar(scalars, kObjective, objective);
  add_scalar(scalars, kSquaredMemberships, squared_memberships);
  add_scalar(scalars, kAnyMoved, moved);
}
