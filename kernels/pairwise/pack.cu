// Makes the filter's copy of some rows, centred on `origin`, which is padded with zeros to `width`.
#include "core/precisions.cuh"

constexpr int kRowLanes = 8;  // Threads that share a row.

// As `Halves` or `SplitHalves`, each row scaled by its own power of two. A row is read twice: for its largest value,
// then (from cache) to round it. `max_norm` starts at zero.
template <class Real>
__global__ void pack(RowsView x, const Quad<Real>* origin, int width, bool split, Quad<unsigned short>* halves,
                     HalfStats* stats, float* max_norm) {
  const int lane = threadIdx.x % kRowLanes;
  const int rows_at_once = blockDim.x / kRowLanes;
  float longest = 0;
  for (long long first = blockIdx.x * rows_at_once; first < x.count; first += gridDim.x * rows_at_once) {
    const bool live = first + threadIdx.x / kRowLanes < x.count;
    const int row = live ? first + threadIdx.x / kRowLanes : 0;
    const auto each_quad = [&](auto use) {
      if (live) x.visit<Real>([&](auto rows) {
#pragma unroll 2
        for (int f = 4 * lane; f < width; f += 4 * kRowLanes) {
          const Quad<Real> values = rows.quad(row, f);
          const Quad<Real> center = origin[f / 4];
          Quad<float> centred;
#pragma unroll
          for (int i = 0; i < 4; ++i) centred.at[i] = float(values.at[i] - center.at[i]);
          use(f, centred);
        }
      });
    };

    float largest = 0x1p-60f;
    each_quad([&](int, const Quad<float>& v) {
      largest = max(largest, max(max(fabs(v.at[0]), fabs(v.at[1])), max(fabs(v.at[2]), fabs(v.at[3]))));
    });
    largest = warp_max<kRowLanes>(largest);
    // The largest value lands in [2^13, 2^14). A row whose norm could overflow is stored as zeros, with no bound.
    const bool fits = largest < 0x1p52f;
    const int exponent = fits ? (__float_as_int(largest) >> 23) - 13 : 127;  // Biased, as in the bits of a float.
    const float scale = __int_as_float(exponent << 23);
    const float inverse = __int_as_float((254 - exponent) << 23);

    double norm = 0;
    float lost = 0;  // The squared distance by which rounding moves the row.
    each_quad([&](int f, const Quad<float>& centred) {
      Quad<unsigned short> high, low;
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float value = fits ? centred.at[i] * inverse : 0;
        high.at[i] = ptx::to_half(value);
        float kept = ptx::from_half(high.at[i]);
        low.at[i] = ptx::to_half(value - kept);
        if (split) kept += ptx::from_half(low.at[i]);
        squares += kept * kept;
        lost += (value - kept) * (value - kept);
      }
      norm += squares;
      // When split, each 16 high halves are followed by their 16 low ones.
      const int low_halves_before = split * (f & ~15);
      Quad<unsigned short>* out = halves + (long long)row * (width / 4) * (1 + split) + (f + low_halves_before) / 4;
      out[0] = high;
      if (split) out[4] = low;
    });
    const float scaled_norm = float(warp_sum<kRowLanes>(norm));
    const float squared_norm = scaled_norm * scale * scale;
    // Centring rounded each value too, by at most 2^-24 of itself.
    const float displacement = (1.01f * sqrtf(warp_sum<kRowLanes>(lost)) + 0x1p-23f * sqrtf(scaled_norm)) * scale;
    if (live && lane == 0) stats[row] = {squared_norm, scale, fits ? displacement : infinity<float>(), 0};
    longest = max(longest, fits ? squared_norm : infinity<float>());
  }
  longest = warp_max(longest);
  // Floats that are not negative are ordered as their bits are.
  if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<int*>(max_norm), __float_as_int(longest));
}

// As `Doubles`. The grid has lanes for every row.
KERNEL pack_doubles(RowsView x, RowsView origin, Quad<double>* doubles, Doubles::Stats* stats) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / kRowLanes;
  const int lane = threadIdx.x % kRowLanes;
  const int width = origin.features;
  double norm = 0;
  for (int f = 4 * lane; f < width && row < x.count; f += 4 * kRowLanes) {
    Quad<double> centred = x.quad<double>(row, f);
    const Quad<double> center = origin.quad<double>(0, f);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      centred.at[i] -= center.at[i];
      norm += centred.at[i] * centred.at[i];
    }
    doubles[(row * width + f) / 4] = centred;
  }
  norm = warp_sum<kRowLanes>(norm);
  if (row < x.count && lane == 0) stats[row] = {norm, 1};
}
