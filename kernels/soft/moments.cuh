// Weighted moments about pivots, for fuzzy c-means and Gaussian mixtures.
//
// A block writes the weights of its tile of rows, as a (k, pitch) array. While the sums fit in the block's registers,
// the weights are in shared memory and the block adds them up at once. Past that they go to scratch space of bounded
// size in global memory, and moments.cu spreads the sums over many blocks.
//
// Each thread adds a short run of rows in registers, and then into float64 cells that no other thread touches. The
// host adds up the copies. So there are no atomics, and the order of the additions is fixed.
#pragma once
#include "core/rows.cuh"
#include "core/warp.cuh"

enum class Order : int { kFirst, kSquares, kProducts };  // As in protocol/moments.py.
constexpr int kSoftThreads = 128;

// As in soft_layout.py.
constexpr int kFirstMoment = 1;
constexpr int kSecondMoment = 2;
constexpr int kScalars = 3;
enum Scalar : int { kObjective = 0, kSquaredMemberships = 1, kAnyMoved = 2, kNegLog2Likelihood = 0 };

// Adds the threads' values to the block's own row of `scalars`. The whole block must call this.
__device__ __forceinline__ void add_scalar(double* scalars, Scalar which, double mine) {
  const double total = block_sum(mine);
  if (threadIdx.x == 0) scalars[blockIdx.x * kScalars + which] += total;
}

// Mirrors `SumBuffers` in moments.py.
struct SumBuffers {
  const void* pivots;  // (k, features padded to a multiple of 4)
  double* tables;      // Copies of the table in soft_layout.py; null if this kernel is not to take sums.
  double* scalars;     // (gridDim.x, kScalars)
  void* scratch;       // Every tile's weights; null if they are in shared memory.
  int k;
  int tile_rows;  // A multiple of 32.

  __device__ int pitch() const { return tile_rows + 4; }  // Neighbouring components start in different banks.

  // One of several (k, pitch) arrays that lie end to end.
  template <class Real> __device__ Real* tile_in(void* tiles, long long tile) const {
    return static_cast<Real*>(tiles) + tile * k * pitch();
  }

  // The weights of the tile whose first row is `first`.
  template <class Real> __device__ Real* weights_of(unsigned first) const {
    return scratch ? tile_in<Real>(scratch, first / tile_rows) : reinterpret_cast<Real*>(dynamic_shared);
  }
};

template <class Real> __device__ __forceinline__ Quad<Real> quad_at(const Real* at) {
  return *reinterpret_cast<const Quad<Real>*>(at);
}

// One thread's *task*: the sums of four features in four components, or a 4 x 4 square of one component's products.
// When there are fewer tasks than threads in a block, each task has several *copies*, which take different rows.
template <class Real, Order kOrder> struct MomentSums {
  static constexpr bool kProducts = kOrder == Order::kProducts;
  static constexpr int kComponents = kProducts ? 1 : 4;
  static constexpr int kRun = 64;  // Fours of rows that are summed in registers.

  const SumBuffers& buffers;
  const RowsView& x;
  int width;
  int stride, first_component;  // The task's components are first_component + i * stride.
  int a, b = 0;                 // Its features start at a. Products multiply them by those from b.
  int copy, copies;             // The thread is idle if copy >= copies.
  int run = 0;
  Real mass[kComponents] = {};
  Real first[kComponents][4] = {};
  Real second[4][4] = {};

  __device__ MomentSums(const SumBuffers& buffers, const RowsView& x, long long thread) : buffers(buffers), x(x) {
    const int quads = (x.features + 3) / 4;
    const int parts = kProducts ? quads * (quads + 1) / 2 : quads;  // Of one component's sums.
    width = 4 * quads;
    stride = (buffers.k + kComponents - 1) / kComponents;
    const long long tasks = (long long)stride * parts;
    copies = max(1, int(kSoftThreads / tasks));
    copy = buffers.tables ? thread / tasks : copies;
    first_component = thread % tasks / parts;
    a = thread % parts;
    if constexpr (kProducts) {  // Parts are numbered along the rows of the lower triangle.
      b = a;
      a = 0;
      while (b > a) {
        ++a;
        b -= a;
      }
    }
    a *= 4;
    b *= 4;
  }

  __device__ int component(int i) const { return min(first_component + i * stride, buffers.k - 1); }

  // Takes in the tile of rows from `start`. Its weights must be zero past the last row.
  __device__ __forceinline__ void add(unsigned start, const Real* tile_weights) {
    if (copy >= copies) return;
    const Real* pivots = static_cast<const Real*>(buffers.pivots);
    Quad<Real> pivots_a[kComponents];
#pragma unroll
    for (int i = 0; i < kComponents; ++i) pivots_a[i] = quad_at(pivots + (long long)component(i) * width + a);
    const Quad<Real> pivot_b = quad_at(pivots + (long long)component(0) * width + b);
    const int count = min(unsigned(buffers.tile_rows), x.count - start);
    x.visit<Real>([&](auto rows) {
#pragma unroll 1
      for (int place = 4 * copy; place < count; place += 4 * copies, ++run) {
        Quad<Real> weights[kComponents];
#pragma unroll
        for (int i = 0; i < kComponents; ++i)
          weights[i] = quad_at(tile_weights + (long long)component(i) * buffers.pitch() + place);
        // Among many features, most rows have one component of a mixture.
        if (kOrder == Order::kSquares && all_zero(weights)) continue;
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          if (kProducts && weights[0].at[r] == 0) continue;
          const int row = start + min(place + r, count - 1);
          const Quad<Real> values_a = rows.quad(row, a);
          Quad<Real> values_b = {};
          if constexpr (kProducts) values_b = rows.quad(row, b);
#pragma unroll
          for (int i = 0; i < kComponents; ++i) add_row(i, weights[i].at[r], values_a, pivots_a[i], values_b, pivot_b);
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

  __device__ __forceinline__ void add_row(int i, Real weight, const Quad<Real>& values_a, const Quad<Real>& pivot_a,
                                          const Quad<Real>& values_b, const Quad<Real>& pivot_b) {
    mass[i] += weight;
#pragma unroll
    for (int f = 0; f < 4; ++f) {
      const Real deviation = values_a.at[f] - pivot_a.at[f];
      const Real weighted = weight * deviation;
      first[i][f] = fma(weight, deviation, first[i][f]);
      if constexpr (kOrder == Order::kSquares) second[i][f] = fma(weighted, deviation, second[i][f]);
      if constexpr (kProducts) {
#pragma unroll
        for (int g = 0; g < 4; ++g) second[f][g] = fma(weighted, values_b.at[g] - pivot_b.at[g], second[f][g]);
      }
    }
  }

  // Moves the sums from the registers to the thread's copy of the table. Where tasks hold the same sum, one owns it.
  __device__ __forceinline__ void flush() {
    if (copy >= copies) return;
    const int second_height = kProducts ? width : kOrder == Order::kSquares ? 1 : 0;
    const long long size = (long long)width * (kSecondMoment + second_height);
    const auto move = [](Real& sum, double* cell, bool owned) {
      if (owned) *cell += sum;
      sum = 0;
    };
#pragma unroll
    for (int i = 0; i < kComponents; ++i) {
      const bool exists = first_component + i * stride < buffers.k;
      double* table = buffers.tables + (((long long)blockIdx.x * copies + copy) * buffers.k + component(i)) * size;
      move(mass[i], table, exists && a == 0);
#pragma unroll
      for (int f = 0; f < 4; ++f) {
        move(first[i][f], table + kFirstMoment * width + a + f, exists && b == 0);
        if constexpr (kOrder == Order::kSquares) move(second[i][f], table + kSecondMoment * width + a + f, exists);
        if constexpr (kProducts) {
#pragma unroll
          for (int g = 0; g < 4; ++g)
            move(second[f][g], table + ((long long)kSecondMoment + a + f) * width + b + g, true);
        }
      }
    }
    run = 0;
  }
};
