// Fuzzy memberships from squared distances.
#pragma once
#include "core/metric.cuh"
#include "core/warp.cuh"

template <class Real> struct Normaliser {
  Real least, total;  // The least squared distance, and the sum of all weights relative to its own.
};

// (near / far)^exponent for near <= far. Weights relative to the nearest centre cannot overflow, and 0 / 0 = 1 shares
// a row equally among the centres that it lies on.
template <class Real> __device__ __forceinline__ Real relative_weight(Real near, Real far, Real exponent) {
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

  __device__ Normaliser<Real> normaliser() const {
    Normaliser<Real> found = {nearest(), 0};
    each([&](int, Real square) { found.total += relative_weight(found.least, square, exponent); });
    return {found.least, warp_sum<Lanes>(found.total)};
  }

  // Whether one of this lane's memberships differs from the other row's by more than `tol`.
  __device__ bool differs(const FuzzyRow& other, Real tol) const {
    const Normaliser<Real> ours = normaliser(), theirs = other.normaliser();
    const Real our_inverse = 1 / ours.total, their_inverse = 1 / theirs.total;
    bool found = false;
    each([&](int j, Real square) {
      const Real a = relative_weight(ours.least, square, exponent) * our_inverse;
      const Real b = relative_weight(theirs.least, other[j], exponent) * their_inverse;
      found |= max(a, b) - min(a, b) > tol;  // A plain difference could fuse, and not be 0 for equals.
    });
    return found;
  }

  // Returns a scale, and calls `put(j, weight)` such that scale × weight is w u^m. Adds the row's share of the tallies.
  // With r = nearest / d² and s = r^(1/(m − 1)), u is s / Σ s and s^m = s r. So a pair takes one power.
  template <class Put> __device__ Real weigh(Real importance, Real m, double& objective, double& crispness, Put put) const {
    const Real least = nearest();
    Real total = 0, squares = 0;
    each([&](int j, Real square) {
      const Real ratio = relative_weight(least, square, Real(1)), share = relative_weight(ratio, Real(1), exponent);
      put(j, share * ratio), total += share, squares += share * share;
    });
    total = warp_sum<Lanes>(total), squares = warp_sum<Lanes>(squares);
    const Real scale = importance * relative_weight(Real(1), total, m);
    if (threadIdx.x % Lanes == 0) objective += scale * total * least, crispness += importance * squares / (total * total);
    return scale;
  }
};
