// The precisions of the dot-product loop in dot_filter.cuh. Each offers:
//   Real, Margin                  as for a loop
//   Stats                         16 bytes that pack.cu writes for each row, led by its squared norm and its scale
//   kBytes                        the size of one feature in the copy
//   multiply(sums, rows, columns) adds the products of one step, for a warp's 32 rows against all the columns
//
// `sums[m][n]` is the accumulator of rows 16 m on and columns 8 n on, in the m16n8 layout of `mma.sync`.
#pragma once
#include "core/reduce.cuh"

// 64 bytes of one row, in shared memory.
struct Segment {
  uint4 parts[4];
};

// A segment's parts are permuted, so that those of eight neighbouring rows share no bank.
__device__ __forceinline__ int swizzled(int place, int part) { return part ^ (place / 2 % 4); }

// Loads the 16 × 16 halves at `part` of the warp's rows, and of the 16 after them, as A operands.
__device__ __forceinline__ void load_rows(unsigned (&a)[2][4], const Segment* rows, int part) {
  const int lane = threadIdx.x % 32;
  const int place = lane % 16;
#pragma unroll
  for (int m = 0; m < 2; ++m)
    ptx::ldmatrix_x4(a[m], &rows[place + 16 * m].parts[swizzled(place, part + lane / 16)]);
}

struct alignas(16) HalfStats {
  float norm;  // Squared.
  float scale;
  float displacement;  // How far rounding moved the row.
  float unused;
};

// The estimate v of a pair is the squared distance of the two *rounded* rows, give or take `noise`. By the triangle
// inequality their distance is within e, the sum of how far rounding moved each, of the true one. So
// |v − reference| <= 2 e sqrt(s + noise) + e² + noise, where s is either of the two.
//
//   The row's displacement was measured. A column of norm c moved by at most c `kRounding`.
//   c is at most the largest column norm, and at most 1.1 (|x| + sqrt(s)), so a far outlier spoils no other pair.
//   A tensor core multiplies exactly, and truncates each addend to 2^-23 of the largest, at worst with one more loss
//   in every four. It may read a subnormal half, under 2^-27 of its row's largest, as zero. So w products lose under
//   (1.25 w + sqrt(w) / 8) 2^-23 |x| c. Norms and the last additions lose 2^-20 (|x|² + c²).
//
// error(s) / s never rises, which makes low(s) rise wherever it is positive. The factor 1.01 covers the rounding here.
template <bool Split> struct HalfMargin {
  static constexpr float kRounding = Split ? 0x1p-21f : 0x1.01p-11f;
  float norm, displacement;  // Of the row.
  float max_column_norm, truncation;

  __device__ HalfMargin(const Pairs& pairs, int row) {
    const HalfStats stats = pairs.packed_x.stats_of<HalfStats>(row);
    const int width = pairs.packed_x.width;
    const float longest = *pairs.packed_y.max_norm;
    norm = root(stats.norm);
    max_column_norm = root(min(longest, 0x1p124f));
    // Infinite if a row or column is beyond float32.
    displacement = isinf(longest) ? longest : stats.displacement + 0x1p-70f;
    // Split: 24 for 17 addends, 4 for the omitted low·low and the small parts, a half for each of w / 16 additions,
    // and 1 + w / 256 for subnormals.
    truncation = 0x1p-23f * (Split ? 29 + width / 27.f : 1.5f * width);
  }

  __device__ float error(float sum) const {
    sum = min(max(sum, 0.f), 0x1p124f);
    const float c = min(max_column_norm, 1.1f * (norm + root(sum)));
    const float e = displacement + kRounding * c;
    const float noise = 2 * truncation * norm * c + 0x1p-20f * (norm * norm + c * c) + 0x1p-120f;
    return 1.01f * (2 * e * root(sum + noise) + e * e + noise);
  }

  __device__ float low(float sum) const {
    const float least = __fsub_rd(sum, error(sum));
    return least > 0 ? least : -infinity<float>();
  }

  __device__ float high(float sum) const { return __fadd_ru(max(sum, 0.f), error(sum)); }

  // A sum from which on every estimate is right to this relative tolerance.
  __device__ float trusted_from(float tolerance) const {
    float sum = max(norm * norm / 64, 0x1p-100f);
#pragma unroll 1
    for (int tries = 0; tries < 64; ++tries, sum *= 1.25f)
      if (error(sum) <= tolerance * sum) return sum;
    return infinity<float>();
  }
};

// For decisions: a segment holds 32 features as float16.
struct Halves {
  using Real = float;
  using Stats = HalfStats;
  using Margin = HalfMargin<false>;
  static constexpr int kBytes = 2;

  template <int N>
  __device__ __forceinline__ static void multiply(float (&sums)[2][N][4], const Segment* rows, const Segment* columns) {
    const int lane = threadIdx.x % 32;
    const int place = lane / 16 * 8 + lane % 8;
    // Not unrolled: the assembler would load the whole step's fragments first, and spill to make room.
#pragma unroll 1
    for (int part = 0; part < 4; part += 2) {
      unsigned a[2][4];
      load_rows(a, rows, part);
#pragma unroll
      for (int n = 0; n < N; n += 2) {
        unsigned b[4];
        ptx::ldmatrix_x4(b, &columns[place + 8 * n].parts[swizzled(place, part + lane / 8 % 2)]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::mma_m16n8k16(sums[i % 2][n + i / 2], a[i % 2], {b[i / 2 * 2], b[i / 2 * 2 + 1]});
      }
    }
  }
};

// For float32 values: a segment holds 16 features as float16, and then what that rounding lost. Their product has three
// parts. It joins the sum by an ordinary rounded addition, so the tensor cores' truncation does not grow with width.
struct SplitHalves {
  using Real = float;
  using Stats = HalfStats;
  using Margin = HalfMargin<true>;
  static constexpr int kBytes = 4;

  template <int N>
  __device__ __forceinline__ static void multiply(float (&sums)[2][N][4], const Segment* rows, const Segment* columns) {
    const int lane = threadIdx.x % 32;
    const int place = lane % 8;
    unsigned high[2][4], low[2][4];
    load_rows(high, rows, 0);
    load_rows(low, rows, 2);
#pragma unroll
    for (int n = 0; n < N; ++n) {
      unsigned b[4];
      if (n % 2 == 0) __syncwarp();  // Or the assembler starts so many products at once that it spills.
      ptx::ldmatrix_x4(b, &columns[place + 8 * n].parts[swizzled(place, lane / 8)]);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        float product[4] = {};
        ptx::mma_m16n8k16(product, low[m], {b[0], b[1]});
        ptx::mma_m16n8k16(product, high[m], {b[2], b[3]});
        ptx::mma_m16n8k16(product, high[m], {b[0], b[1]});
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[m][n][i] += product[i];
      }
    }
  }
};

// For float64 values: a segment holds 8 features as float64, which the tensor cores round as FMA does.
struct Doubles {
  using Real = double;
  static constexpr int kBytes = 8;

  struct alignas(16) Stats {
    double norm, scale;
  };

  // With centred norms r and c, centring, the three sums and the reference err by under (2 w + 16) 2^-53 (r + c)² in
  // all, and (r + c)² <= (2 r + sqrt(s))² <= 8 r² + 2 s. The last term covers underflow.
  struct Margin {
    double rel_error, abs_error;

    __device__ Margin(const Pairs& pairs, int row) {
      const double share = 1.01 * 0x1p-53 * (2 * pairs.packed_x.width + 16);
      rel_error = 2 * share;
      abs_error = 8 * share * pairs.packed_x.stats_of<Stats>(row).norm + 0x1p-1000;
    }
    __device__ double low(double sum) const { return sum * (1 - rel_error) - abs_error; }
    __device__ double high(double sum) const { return max(sum, 0.0) * (1 + rel_error) + abs_error; }
    __device__ double trusted_from(double tolerance) const { return abs_error / (tolerance - rel_error); }
  };

  // The order of the features does not matter while both sides agree. In this one, no two lanes share a bank.
  template <int N>
  __device__ __forceinline__ static void multiply(double (&sums)[2][N][4], const Segment* rows,
                                                  const Segment* columns) {
    const int lane = threadIdx.x % 32;
    const int place = lane / 4;
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const auto read = [&](const Segment* eight_rows) {
        return reinterpret_cast<const double*>(&eight_rows[place].parts[swizzled(place, half + (lane & 2))])[lane % 2];
      };
      const double a[4] = {read(rows), read(rows + 8), read(rows + 16), read(rows + 24)};
#pragma unroll
      for (int n = 0; n < N; ++n) {
        const double b = read(columns + 8 * n);
#pragma unroll
        for (int m = 0; m < 2; ++m) ptx::mma_m16n8k4(sums[m][n], a[2 * m], a[2 * m + 1], b);
      }
    }
  }
};
