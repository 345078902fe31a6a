// Rows of float16, float32 or float64. The width is a run-time value, so that it multiplies no instantiation.
#pragma once
#include "core/ptx.cuh"

// Declares a kernel with no template arguments. As a template all the same, it is compiled only when it is asked for.
#define KERNEL template <int = 0> __global__ void

template <class Real> constexpr bool kIsDouble = sizeof(Real) == 8;

template <class Real> __device__ __forceinline__ Real infinity() { return __int_as_float(0x7f800000); }

// Four neighbouring values: the unit of every load.
template <class T> struct alignas(sizeof(T) == 2 ? 8 : 16) Quad {
  T at[4];
};

template <class Real> __device__ __forceinline__ Real as_real(double value) { return Real(value); }
template <class Real> __device__ __forceinline__ Real as_real(unsigned short half) { return ptx::from_half(half); }
template <class Real> __device__ __forceinline__ Real as_real(float value) {
  if constexpr (kIsDouble<Real>) return ptx::widen(value);
  else return value;
}

template <class Real, class Stored, bool Aligned> struct TypedRows {
  const Stored* data;
  int features;

  // The four values from `feature`, a multiple of 4. Those past the row's end are zero.
  __device__ __forceinline__ Quad<Real> quad(int row, int feature) const {
    const Stored* from = data + (long long)row * features + feature;
    Quad<Stored> stored = {};
    if constexpr (Aligned) {
      if (feature < features) stored = *reinterpret_cast<const Quad<Stored>*>(from);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (feature + i < features) stored.at[i] = from[i];
    }
    Quad<Real> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = as_real<Real>(stored.at[i]);
    return values;
  }
};

// Mirrors `RowsView` in arguments.py.
struct RowsView {
  const void* data;
  int count, features;
  int bytes;    // Of one value.
  int aligned;  // Whether every row starts on a Quad's boundary.

  template <class Real, class Stored, bool Aligned> __device__ TypedRows<Real, Stored, Aligned> typed() const {
    return {static_cast<const Stored*>(data), features};
  }

  // Calls `use` with these rows as `TypedRows`. One branch then covers many loads, which stay in flight together.
  // Float64 rows cannot be read as float.
  template <class Real, class Use> __device__ __forceinline__ void visit(Use use) const {
    if (bytes == 4) visit_as<Real, float>(use);
    else if (bytes == 2) visit_as<Real, unsigned short>(use);
    else if constexpr (kIsDouble<Real>) visit_as<Real, double>(use);
  }

  template <class Real> __device__ __forceinline__ Quad<Real> quad(int row, int feature) const {
    Quad<Real> values = {};
    visit<Real>([&](auto rows) { values = rows.quad(row, feature); });
    return values;
  }

  __device__ __forceinline__ double value(int row, int feature) const {
    const long long at = (long long)row * features + feature;
    if (bytes == 4) return as_real<double>(static_cast<const float*>(data)[at]);
    if (bytes == 2) return as_real<double>(static_cast<const unsigned short*>(data)[at]);
    return static_cast<const double*>(data)[at];
  }

  template <class Real, class Stored, class Use> __device__ __forceinline__ void visit_as(Use use) const {
    if (aligned) use(typed<Real, Stored, true>());
    else use(typed<Real, Stored, false>());
  }
};

// An output holds float32 or, with `doubles`, float64. Only a float64 loop is asked for the latter.
template <class Real> __device__ __forceinline__ void* element(void* out, bool doubles, long long at) {
  return static_cast<char*>(out) + at * (kIsDouble<Real> && doubles ? 8 : 4);
}

template <class Real> __device__ __forceinline__ void write_real(void* to, bool doubles, Real value, bool wanted) {
  if (!kIsDouble<Real> || !doubles) ptx::store_if(wanted, static_cast<float*>(to), float(value));
  else if (wanted) *static_cast<double*>(to) = value;
}
