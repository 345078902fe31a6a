// The direct loop: differences taken feature by feature, for every core.
//
// A block stages 16 features of its rows and columns in shared memory, and each thread adds them into its own
// MyRows x MyColumns sums. Nothing is prefetched: several blocks share a multiprocessor, and hide each other's loads.
#pragma once
#include "core/reduce.cuh"

// With unit roundoff u, a term is off by at most 3u and a sum of d non-negative terms by (d + 2)u(1 + du), relative.
// While du < 1/16, 1.25 (d + 8) u covers that and the rounding here. In float64 the reference errs as much again.
// A term that underflows loses at most `abs_error` / d. Counts of unequal features are exact.
template <class Real> struct DirectMargin {
  Real rel_error, abs_error;

  __device__ DirectMargin(const Pairs& pairs) {
    const Real terms = pairs.metric.core == Core::kUnequal ? 0 : Real(pairs.x.features) + 8;
    rel_error = terms * Real(kIsDouble<Real> ? 2.5 * 0x1p-53 : 1.25 * 0x1p-24);
    abs_error = terms * Real(kIsDouble<Real> ? 0x1p-1020 : 0x1p-124);
  }
  __device__ Real low(Real sum) const { return sum * (1 - rel_error) - abs_error; }
  __device__ Real high(Real sum) const { return sum * (1 + rel_error) + abs_error; }
};

// `Squared` compiles the squared Euclidean core alone; otherwise the metric picks among the others at run time.
template <class Real_, bool Squared, int Lanes, int MyRows, int MyColumns> struct Direct {
  using Real = Real_;
  using Margin = DirectMargin<Real>;
  static constexpr bool kSquared = Squared;
  static constexpr bool kFilters = false;
  static constexpr int kThreads = 128;
  static constexpr int kBlocks = Squared && MyRows * MyColumns < 64 ? 3 : 2;
  static constexpr int kSharedBytes = 0;
  static constexpr int kLanes = Lanes, kMyRows = MyRows, kMyColumns = MyColumns;
  static constexpr int kRows = kThreads / Lanes * MyRows, kColumns = Lanes * MyColumns;
  static constexpr int kStagedFeatures = 16;
  static constexpr int kPitch = kStagedFeatures + 16 / sizeof(Real);  // Eight neighbouring rows share no bank.
  using StagedRow = Real[kPitch];

  // Neighbouring lanes hold neighbouring columns, so that stores coalesce.
  __device__ static int my_row(int r) { return threadIdx.x / Lanes + r * (kThreads / Lanes); }
  __device__ static int my_column(int c) { return threadIdx.x % Lanes + c * Lanes; }
  __device__ static Margin margin(const Pairs& pairs, int row) { return pairs; }

  const Pairs& pairs;
  unsigned first;
  bool rows_staged = false;
  Real sums[MyRows][MyColumns];
  Real row_ones[MyRows], column_ones[MyColumns];  // For the Jaccard core.

  __device__ Direct(const Pairs& pairs, unsigned first, Span) : pairs(pairs), first(first) {}

  __device__ Real& value(int r, int c) { return sums[r][c]; }

  __device__ __forceinline__ void compute(int tile) {
    __shared__ __align__(16) StagedRow xs[kRows], ys[kColumns];
    const int features = pairs.x.features;
    each_pair<Direct>([&](int r, int c) { sums[r][c] = row_ones[r] = column_ones[c] = 0; });
    for (int done = 0; done < features; done += kStagedFeatures) {
      __syncthreads();
      if (!rows_staged) stage(xs, pairs.x, done, [&](int place) { return pairs.row(first + place); });
      stage(ys, pairs.y, done, [&](int place) { return pairs.column(tile * kColumns, place); });
      __syncthreads();
#pragma unroll 1
      for (int f = 0; f < min(kStagedFeatures, features - done); f += 4) add_features(xs, ys, f);
    }
    rows_staged = features <= kStagedFeatures;
    if (!Squared && pairs.metric.core == Core::kJaccard) {
      // On zeros and ones, twice the union is the two sizes plus the disagreements.
      each_pair<Direct>([&](int r, int c) {
        sums[r][c] = 2 * sums[r][c] / max(row_ones[r] + column_ones[c] + sums[r][c], Real(1));
      });
    }
    if constexpr (!Squared && kIsDouble<Real>)
      if (pairs.metric.core == Core::kGower) average_over_shared(tile);
  }

  // Divides Gower's sums by the number of features that both rows fill. Bit masks count 32 of them at a time, and
  // doing so after the main loop keeps the counts out of its registers.
  __device__ __forceinline__ void average_over_shared(int tile) {
    int shared[MyRows][MyColumns] = {};
#pragma unroll 1
    for (int from = 0; from < pairs.x.features; from += 32) {
      unsigned in_row[MyRows], in_column[MyColumns];
#pragma unroll
      for (int r = 0; r < MyRows; ++r) in_row[r] = filled(pairs.x, pairs.row(first + my_row(r)), from);
#pragma unroll
      for (int c = 0; c < MyColumns; ++c)
        in_column[c] = filled(pairs.y, pairs.column(tile * kColumns, my_column(c)), from);
      each_pair<Direct>([&](int r, int c) { shared[r][c] += __popc(in_row[r] & in_column[c]); });
    }
    each_pair<Direct>([&](int r, int c) { sums[r][c] = shared[r][c] ? sums[r][c] / shared[r][c] : 1; });
  }

  // A bit for each of 32 features that the row does not miss.
  __device__ __forceinline__ static unsigned filled(const RowsView& rows, int row, int from) {
    const double* values = static_cast<const double*>(rows.data) + (long long)row * rows.features + from;
    unsigned mask = 0;
#pragma unroll 1
    for (int f = 0; f < min(32, rows.features - from); ++f) mask |= unsigned(values[f] < kMissing) << f;
    return mask;
  }

  // Copies the features from `done` on of row `index(place)` to each place. Four threads take one row, a quad each.
  template <int Count, class Index>
  __device__ __forceinline__ static void stage(StagedRow (&to)[Count], const RowsView& from, int done, Index index) {
    constexpr int kStep = kThreads / 4;
    constexpr int kLoads = (Count - 1) / kStep + 1;
    const int place = threadIdx.x / 4;
    const int f = threadIdx.x % 4 * 4;
    if (place >= Count) return;
    int sources[kLoads];
    Quad<Real> loaded[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) sources[i] = index(place + i * kStep);
    from.visit<Real>([&](auto rows) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) loaded[i] = rows.quad(sources[i], done + f);
    });
#pragma unroll
    for (int i = 0; i < kLoads; ++i) *reinterpret_cast<Quad<Real>*>(&to[place + i * kStep][f]) = loaded[i];
  }

  // Adds four features' terms to every sum. Each core has a branch here.
  __device__ __forceinline__ void add_features(const StagedRow* xs, const StagedRow* ys, int f) {
    const auto quad = [f](const StagedRow& row) { return *reinterpret_cast<const Quad<Real>*>(&row[f]); };
    Quad<Real> a[MyRows];
#pragma unroll
    for (int r = 0; r < MyRows; ++r) a[r] = quad(xs[my_row(r)]);
    const auto add_terms = [&](auto plus) {
#pragma unroll
      for (int c = 0; c < MyColumns; ++c) {
        const Quad<Real> b = quad(ys[my_column(c)]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
          for (int r = 0; r < MyRows; ++r) sums[r][c] = plus(sums[r][c], a[r].at[i], b.at[i]);
      }
    };
    const Core core = pairs.metric.core;
    if constexpr (Squared) {
      add_terms([](Real sum, Real a, Real b) { return fma(a - b, a - b, sum); });
    } else if (core == Core::kAbsolute) {
      add_terms([](Real sum, Real a, Real b) { return sum + fabs(a - b); });
    } else if (core == Core::kLargest) {
      add_terms([](Real sum, Real a, Real b) { return max(sum, fabs(a - b)); });
    } else if (core == Core::kPower) {
      if constexpr (kIsDouble<Real>)
        add_terms([&](Real sum, Real a, Real b) { return sum + power(fabs(a - b), pairs.metric.p); });
    } else if (kIsDouble<Real> && core == Core::kGower) {
      add_terms([](Real sum, Real a, Real b) { return sum + gower_term(a, b); });
    } else {  // kUnequal and kJaccard.
      add_terms([](Real sum, Real a, Real b) {
        if constexpr (kIsDouble<Real>) return sum + (a != b);
        else return sum + ptx::unequal(a, b);
      });
      if (core != Core::kJaccard) return;
      const auto total = [](const Quad<Real>& q) { return q.at[0] + q.at[1] + q.at[2] + q.at[3]; };
#pragma unroll
      for (int r = 0; r < MyRows; ++r) row_ones[r] += total(a[r]);
#pragma unroll
      for (int c = 0; c < MyColumns; ++c) column_ones[c] += total(quad(ys[my_column(c)]));
    }
  }
};
