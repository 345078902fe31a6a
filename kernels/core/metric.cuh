// Metrics, and the reference sum that settles every decision.
#pragma once
#include "core/rows.cuh"

// These mirror `Core`, `MISSING`, `Finish` and `Metric` in the backend protocol.
enum class Core : int { kSquared, kAbsolute, kLargest, kPower, kUnequal, kJaccard, kGower };
constexpr double kMissing = 0x1p127;
enum class Finish : int { kDivide, kSqrt, kRoot, kArc };
struct Metric {
  Core core;
  Finish finish;
  double p;
};

// Out of line: unrolled tiles would hold dozens of copies.
__device__ __noinline__ double power(double base, double exponent) { return pow(base, exponent); }

__device__ __noinline__ double finished(double sum, Finish finish, double p) {
  if (finish == Finish::kDivide) return sum / p;
  if (finish == Finish::kRoot) return power(sum, 1 / p);
  return finish == Finish::kSqrt ? sqrt(sum) : 2 * asin(min(1.0, sqrt(sum) / 2));
}

__device__ __forceinline__ double distance(double sum, const Metric& metric) {
  return metric.finish == Finish::kDivide && metric.p == 1 ? sum : finished(sum, metric.finish, metric.p);
}

// The square root of a finite value, to 2^-21 relative at worst and exact on squares of small integers. Unlike sqrtf
// it has no branch for odd cases, so it unrolls well.
__device__ __forceinline__ float root(float value) {
  const float inverse = rsqrtf(max(value, 0x1p-126f));
  const float rough = value * inverse;
  return fmaf(fmaf(-rough, rough, value), 0.5f * inverse, rough);  // One step of Newton's method.
}

// The same for float64, to a unit in the last place for a normal value.
__device__ __forceinline__ double root(double value) {
  const double seed = ptx::rough_rsqrt(max(value, 0x1p-1022));
  const double inverse = fma(fma(-value * seed, seed, 1.0), 0.5 * seed, seed);
  const double rough = value * inverse;
  return fma(fma(-rough, rough, value), 0.5 * inverse, rough);
}

// Turns a loop's estimate into a distance. `Plain` promises kSqrt or kDivide: every float loop and the filter do.
template <class Real, bool Plain = !kIsDouble<Real>> struct Finisher {
  const Metric& metric;
  // One of these weights is zero, which picks between the two with no branch.
  Real root_weight = metric.finish == Finish::kSqrt;
  Real sum_weight = root_weight ? 0 : Real(1 / metric.p);

  __device__ __forceinline__ Real operator()(Real sum) const {
    if constexpr (Plain) return fma(root(sum), root_weight, sum * sum_weight);
    else return distance(sum, metric);
  }
};

// The intrinsics keep the compiler from fusing the product into the sum.
__device__ __forceinline__ double plus_squares(double sum, const Quad<double>& a, const Quad<double>& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum = __dadd_rn(sum, __dmul_rn(a.at[i] - b.at[i], a.at[i] - b.at[i]));
  return sum;
}

// The reference sum of `Core::kSquared`: float64 terms, in feature order, without FMA.
__device__ __forceinline__ double squared_reference_sum(const RowsView& x, int row, const RowsView& y, int column) {
  double sum = 0;
  if (x.bytes == 4 && y.bytes == 4 && x.aligned && y.aligned) {  // The usual case has no branch between its loads.
    const auto xs = x.typed<double, float, true>();
    const auto ys = y.typed<double, float, true>();
#pragma unroll 4
    for (int f = 0; f < x.features; f += 4) sum = plus_squares(sum, xs.quad(row, f), ys.quad(column, f));
  } else {
#pragma unroll 1
    for (int f = 0; f < x.features; f += 4) sum = plus_squares(sum, x.quad<double>(row, f), y.quad<double>(column, f));
  }
  return sum;
}

__device__ __forceinline__ double gower_term(double a, double b) {
  return max(a, b) < kMissing ? min(fabs(a - b), 1.0) : 0;
}

// The reference sum of any core. `Squared` promises the core at compile time.
template <bool Squared = false>
__device__ __forceinline__ double reference_sum(const RowsView& x, int row, const RowsView& y, int column,
                                                const Metric& metric) {
  if (Squared || metric.core == Core::kSquared) return squared_reference_sum(x, row, y, column);
  double sum = 0;
  double count = 0;  // Gower's and Jaccard's denominator.
#pragma unroll 1
  for (int f = 0; f < x.features; ++f) {
    const double a = x.value(row, f), b = y.value(column, f);
    const double gap = fabs(a - b);
    if (metric.core == Core::kAbsolute) {
      sum += gap;
    } else if (metric.core == Core::kLargest) {
      sum = max(sum, gap);
    } else if (metric.core == Core::kPower) {
      sum = __dadd_rn(sum, power(gap, metric.p));
    } else if (metric.core == Core::kGower) {
      sum += gower_term(a, b);
      count += max(a, b) < kMissing;
    } else {  // kUnequal and kJaccard.
      sum += a != b;
      count += a != 0 || b != 0;
    }
  }
  if (metric.core == Core::kGower) return count > 0 ? sum / count : 1;
  return metric.core == Core::kJaccard && count > 0 ? sum / count : sum;
}
