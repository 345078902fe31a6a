// Fuzzy memberships from squared distances d².
//
// A centre's *ratio* is min d² / d², and its *affinity* is ratio^(1 / (m − 1)). Memberships are the affinities over
// their sum. Ratios lie in [0, 1], so no power of them overflows, however close m is to 1.
#pragma once
#include "core/metric.cuh"
#include "core/warp.cuh"

template <class Real> struct Normalizer {
  Real least;  // The least squared distance.
  Real total;  // The sum of the affinities.
};

// (near / far)^exponent for near <= far. Taking 0 / 0 as 1 shares a row equally among the centres that it lies on.
template <class Real> __device__ __forceinline__ Real ratio_power(Real near, Real far, Real exponent) {
  if (near == far) return 1;
  if constexpr (kIsDouble<Real>) return exponent == 1 ? near / far : power(near / far, exponent);
  else return exponent == 1 ? __fdividef(near, far) : __powf(__fdividef(near, far), exponent);
}

// One row's squared distances to the centres, `pitch` apart. `Lanes` neighbouring lanes share it, and all of them must
// call each method.
template <class Real, int Lanes> struct FuzzyRow {
  Real* cells;
  int k;
  long long pitch;
  Real exponent;  // 1 / (m − 1)

  __device__ Real& operator[](int j) const { return cells[j * pitch]; }

  template <class Visit> __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll 4
    for (int j = threadIdx.x % Lanes; j < k; j += Lanes) visit(j, (*this)[j]);
  }

  __device__ Real nearest() const {
    Real least = infinity<Real>();
    each([&](int, Real square) { least = min(least, square); });
    return -warp_max<Lanes>(-least);
  }

  __device__ Normalizer<Real> normalizer() const {
    Normalizer<Real> found = {nearest(), 0};
    each([&](int, Real square) { found.total += ratio_power(found.least, square, exponent); });
    return {found.least, warp_sum<Lanes>(found.total)};
  }

  // Whether one of this lane's memberships differs from the other row's by more than `tol`.
  __device__ bool differs(const FuzzyRow& other, Real tol) const {
    const Normalizer<Real> ours = normalizer();
    const Normalizer<Real> theirs = other.normalizer();
    const Real our_inverse = 1 / ours.total;
    const Real their_inverse = 1 / theirs.total;
    bool found = false;
    each([&](int j, Real square) {
      const Real a = ratio_power(ours.least, square, exponent) * our_inverse;
      const Real b = ratio_power(theirs.least, other[j], exponent) * their_inverse;
      found |= max(a, b) - min(a, b) > tol;  // A plain difference could fuse, and not be 0 for equals.
    });
    return found;
  }

  // Returns a scale, and calls `put(j, weight)` such that scale × weight is w u^m, for the row's weight w and its
  // memberships u. Since affinity^m = affinity × ratio, a pair takes one power. Adds the row's terms to the two sums.
  template <class Put>
  __device__ Real find_weights(Real row_weight, Real m, double& objective, double& squared_memberships, Put put) const {
    const Real least = nearest();
    Real total = 0;
    Real squares = 0;
    each([&](int j, Real square) {
      const Real ratio = ratio_power(least, square, Real(1));
      const Real affinity = ratio_power(ratio, Real(1), exponent);
      put(j, affinity * ratio);
      total += affinity;
      squares += affinity * affinity;
    });
    total = warp_sum<Lanes>(total);
    squares = warp_sum<Lanes>(squares);
    const Real scale = row_weight * ratio_power(Real(1), total, m);
    if (threadIdx.x % Lanes == 0) {
      objective += scale * total * least;
      squared_memberships += row_weight * squares / (total * total);
    }
    return scale;
  }
};
