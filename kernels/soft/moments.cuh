// Weighted sums about pivots, for fuzzy c-means and mixtures.
//
// A block writes the weights of its tile of rows, one line for each component. While the sums fit in the block's
// registers, the lines are in shared memory and the block adds them up at once. Past that they go to a slab of bounded
// size in global memory, and moments.cu spreads the sums over many blocks.
//
// Each thread adds a short run of rows in registers, and then into float64 cells that no other thread touches. The
// host adds up the copies. So there are no atomics, and the order of the additions is fixed.
#pragma once
#include "core/rows.cuh"
#include "core/warp.cuh"

enum class Order : int { kFirst, kSquares, kProducts };  // As in the backend protocol.
constexpr int kSoftThreads = 128, kTallies = 3;

// Mirrors `Soft` in moments.py.
struct Soft {
  const void* pivots;  // (k, features padded to a multiple of 4)
  double* tables;      // Copies of the protocol's table; null if this kernel is not to take sums.
  double* tallies;     // (gridDim.x, kTallies)
  void* slab;          // Every tile's lines; null if they are in shared memory.
  int k, rows;         // `rows` in a tile, a multiple of 32.

  __device__ int pitch() const { return rows + 4; }  // Neighbouring lines start in different banks.

  template <class Real> __device__ Real* lines(void* tiles, long long tile) const {
    return static_cast<Real*>(tiles) + tile * k * pitch();
  }

  template <class Real> __device__ Real* lines_of(unsigned first) const {
    return slab ? lines<Real>(slab, first / rows) : reinterpret_cast<Real*>(dynamic_shared);
  }

  // The whole block must call this.
  __device__ void tally(int which, double mine) const {
    const double total = block_sum(mine);
    if (threadIdx.x == 0) tallies[blockIdx.x * kTallies + which] += total;
  }
};

template <class Real> __device__ __forceinline__ Quad<Real> quad_at(const Real* at) {
  return *reinterpret_cast<const Quad<Real>*>(at);
}

// One thread's share of the sums: four features of four components, or a 4 x 4 block of one component's products.
// When there are fewer such tasks than threads in a block, several *lanes* of threads take different rows.
template <class Real, Order kOrder> struct MomentSums {
  static constexpr bool kProducts = kOrder == Order::kProducts;
  static constexpr int kComponents = kProducts ? 1 : 4, kRun = 64;  // A run is counted in fours of rows.

  const Soft& soft;
  const Rows& x;
  int width, groups, group, a, b = 0;  // The components are group + i * groups; the features start at a, and b.
  int lane, lanes, run = 0;
  Real mass[kComponents] = {}, first[kComponents][4] = {}, second[4][4] = {};

  __device__ MomentSums(const Soft& soft, const Rows& x, long long thread) : soft(soft), x(x) {
    const int quads = (x.features + 3) / 4, blocks = kProducts ? quads * (quads + 1) / 2 : quads;
    width = 4 * quads, groups = (soft.k + kComponents - 1) / kComponents;
    const long long tasks = (long long)groups * blocks;
    lanes = max(1, int(kSoftThreads / tasks)), lane = soft.tables ? thread / tasks : lanes;
    group = thread % tasks / blocks, a = thread % blocks;
    if constexpr (kProducts) {
      for (b = a, a = 0; b > a; b -= a) ++a;  // Counts along the rows of the lower triangle.
    }
    a *= 4, b *= 4;
  }

  __device__ int component(int i) const { return min(group + i * groups, soft.k - 1); }

  // Takes in the tile of rows from `start`. Its lines must be zero past the last row.
  __device__ __forceinline__ void add(unsigned start, const Real* lines) {
    if (lane >= lanes) return;
    const Real* pivots = static_cast<const Real*>(soft.pivots);
    Quad<Real> about[kComponents];
#pragma unroll
    for (int i = 0; i < kComponents; ++i) about[i] = quad_at(pivots + (long long)component(i) * width + a);
    const Quad<Real> about_b = quad_at(pivots + (long long)component(0) * width + b);
    const int count = min(unsigned(soft.rows), x.count - start);
    x.visit<Real>([&](auto rows) {
#pragma unroll 1
      for (int place = 4 * lane; place < count; place += 4 * lanes, ++run) {
        Quad<Real> weights[kComponents];
#pragma unroll
        for (int i = 0; i < kComponents; ++i)
          weights[i] = quad_at(lines + (long long)component(i) * soft.pitch() + place);
        // Among many features, most rows have one component of a mixture.
        if (kOrder == Order::kSquares && all_zero(weights)) continue;
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          if (kProducts && weights[0].at[r] == 0) continue;
          const int row = start + min(place + r, count - 1);
          const Quad<Real> values = rows.quad(row, a);
          Quad<Real> across = {};
          if constexpr (kProducts) across = rows.quad(row, b);
#pragma unroll
          for (int i = 0; i < kComponents; ++i) add_row(i, weights[i].at[r], values, about[i], across, about_b);
        }
      }
    });
    if (run >= kRun) flush();
  }

  __device__ __forceinline__ static bool all_zero(const Quad<Real> (&weights)[kComponents]) {
    Real total = 0;
#pragma unroll
    for (int i = 0; i < 4 * kComponents; ++i) total += fabs(weights[i / 4].at[i % 4]);
    return total == 0;
  }

  __device__ __forceinline__ void add_row(int i, Real weight, const Quad<Real>& values, const Quad<Real>& about,
                                          const Quad<Real>& across, const Quad<Real>& about_b) {
    mass[i] += weight;
#pragma unroll
    for (int f = 0; f < 4; ++f) {
      const Real gap = values.at[f] - about.at[f], part = weight * gap;
      first[i][f] = fma(weight, gap, first[i][f]);
      if constexpr (kOrder == Order::kSquares) second[i][f] = fma(part, gap, second[i][f]);
      if constexpr (kProducts) {
#pragma unroll
        for (int g = 0; g < 4; ++g) second[f][g] = fma(part, across.at[g] - about_b.at[g], second[f][g]);
      }
    }
  }

  __device__ __forceinline__ void flush() {
    if (lane >= lanes) return;
    const long long size = (long long)width * (kProducts ? 2 + width : 2 + int(kOrder));
    const auto move = [](Real& sum, double* cell, bool mine) {
      if (mine) *cell += sum;
      sum = 0;
    };
#pragma unroll
    for (int i = 0; i < kComponents; ++i) {
      const bool exists = group + i * groups < soft.k;
      double* table = soft.tables + (((long long)blockIdx.x * lanes + lane) * soft.k + component(i)) * size;
      move(mass[i], table, exists && a == 0);
#pragma unroll
      for (int f = 0; f < 4; ++f) {
        move(first[i][f], table + width + a + f, exists && b == 0);
        if constexpr (kOrder == Order::kSquares) move(second[i][f], table + 2 * width + a + f, exists);
        if constexpr (kProducts) {
#pragma unroll
          for (int g = 0; g < 4; ++g) move(second[f][g], table + (2LL + a + f) * width + b + g, true);
        }
      }
    }
    run = 0;
  }
};
