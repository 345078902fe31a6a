// The CUDA device language for g++. Force-included ahead of an unmodified .cu file.
#pragma once
#include <type_traits>
#include <utility>
#include "intrinsics.h"
#define SIMT_EMULATOR 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#ifndef SIMT_RUNTIME
#define __noinline__ __attribute__((noinline))
#endif
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// All fibers share one OS thread, so the module's TLS segment is the block's shared memory.
#define __shared__ thread_local
#define __syncthreads() void(simt::barrier(__LINE__, 0))
#define __syncthreads_count(p) simt::barrier(__LINE__, bool(p))
#define __syncthreads_or(p) int(simt::barrier(__LINE__, bool(p)) != 0)
#define __syncthreads_and(p) int(simt::barrier(__LINE__, !(p)) == 0)

extern uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace simt {
using WarpOp = void (*)(void** frames, unsigned mask);
[[noreturn]] void fail(const char* format, ...);
int barrier(int line, int vote);  // Returns the sum of the block's votes.
// Waits for every lane in `mask`; the last to arrive runs `op` over all the lanes' frames.
void collective(unsigned mask, void* frame, WarpOp op);
void preempt(const volatile void* address, unsigned long size);
int lane();

template <class T> __attribute__((no_sanitize("thread"), noinline)) T shuffle(unsigned mask, T value, int source) {
  static_assert(std::is_arithmetic_v<T>, "a GPU shuffles numbers only");
  struct Frame { T in, out; int source; } frame{value, value, source};
  collective(mask, &frame, [](void** all, unsigned m) __attribute__((no_sanitize("thread"))) {
    for (int i = 0; i < 32; ++i) {
      if (!(m >> i & 1)) continue;
      auto* f = static_cast<Frame*>(all[i]);
      if (!(m >> f->source & 1)) fail("lane %d shuffles from lane %d, outside the mask", i, f->source);
      f->out = static_cast<Frame*>(all[f->source])->in;
    }
  });
  return frame.out;
}
template <class T, class F> __attribute__((no_sanitize("thread"))) T atomic(T* p, F update) {
  preempt(p, sizeof(T));
  T old = *p;
  *p = update(old);
  return old;
}

template <class T> inline constexpr bool is_half = false;
// Describes a parameter to Python as three numbers: pointer or value, NumPy kind, size.
template <class T> void describe(int*& out) {
  using V = std::remove_cv_t<std::remove_pointer_t<T>>;
  *out++ = std::is_pointer_v<T> ? '*' : '=';
  *out++ = std::is_floating_point_v<V> || is_half<V> ? 'f' : std::is_same_v<V, bool> ? 'b'
           : std::is_unsigned_v<V> ? 'u' : std::is_signed_v<V> || std::is_enum_v<V> ? 'i' : 'V';
  if constexpr (std::is_void_v<V>) *out++ = 0; else *out++ = sizeof(V);
}
template <class... A> __attribute__((no_sanitize("thread"))) void signature(void (*)(A...), int* out) {
  (describe<A>(out), ...);
}
template <class... A> __attribute__((no_sanitize("thread"))) void invoke(void (*kernel)(A...), void** args) {
  [&]<std::size_t... I>(std::index_sequence<I...>) __attribute__((no_sanitize("thread"))) {
    kernel(*static_cast<A*>(args[I])...);
  }(std::index_sequence_for<A...>{});
}
}  // namespace simt

template <class T> T __shfl_sync(unsigned m, T v, int from, int width = 32) {
  return simt::shuffle(m, v, (simt::lane() & -width) | (from & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned m, T v, int bits, int width = 32) {
  int me = simt::lane();
  return simt::shuffle(m, v, (me ^ bits) > (me | (width - 1)) ? me : me ^ bits);
}
template <class T> T __shfl_down_sync(unsigned m, T v, int delta, int width = 32) {
  int me = simt::lane();
  return simt::shuffle(m, v, me % width + delta < width ? me + delta : me);
}
template <class T> T __shfl_up_sync(unsigned m, T v, int delta, int width = 32) {
  int me = simt::lane();
  return simt::shuffle(m, v, me % width >= delta ? me - delta : me);
}
unsigned __ballot_sync(unsigned mask, int predicate);
void __syncwarp(unsigned mask = ~0u);
inline int __any_sync(unsigned m, int p) { return __ballot_sync(m, p) != 0; }
inline int __all_sync(unsigned m, int p) { return __ballot_sync(m, !p) == 0; }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  struct Frame { T value; unsigned peers; } frame{value, 0};
  simt::collective(mask, &frame, [](void** all, unsigned m) {
    for (int i = 0; i < 32; ++i)
      for (int j = 0; j < 32; ++j)
        if (m >> i & m >> j & 1 && ((Frame*)all[i])->value == ((Frame*)all[j])->value)
          ((Frame*)all[i])->peers |= 1u << j;
  });
  return frame.peers;
}
// A GPU promises no more than the calling lane, so code that is right with this is right with any grouping.
inline unsigned __activemask() { return 1u << simt::lane(); }

#define SIMT_ATOMIC(name, result) \
  template <class T> T name(T* p, std::type_identity_t<T> v) { return simt::atomic(p, [v](T old) { return result; }); }
SIMT_ATOMIC(atomicAdd, old + v)
SIMT_ATOMIC(atomicSub, old - v)
SIMT_ATOMIC(atomicMin, v < old ? v : old)
SIMT_ATOMIC(atomicMax, v > old ? v : old)
SIMT_ATOMIC(atomicOr, old | v)
SIMT_ATOMIC(atomicAnd, old & v)
SIMT_ATOMIC(atomicXor, old ^ v)
SIMT_ATOMIC(atomicExch, v)
template <class T> T atomicCAS(T* p, std::type_identity_t<T> expected, std::type_identity_t<T> v) {
  return simt::atomic(p, [=](T old) { return old == expected ? v : old; });
}

namespace ptx {  // The wrappers that kernels/core/ptx.cuh writes as inline PTX.
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
inline double widen(float value) { return value; }
inline float unequal(float a, float b) { return a != b; }
inline double rough_rsqrt(double value) {  // The low word is ignored in the operand, and zero in the result.
  const auto high = [](double v) { return __builtin_bit_cast(double, __builtin_bit_cast(long long, v) >> 32 << 32); };
  return high(1 / __builtin_sqrt(high(value)));
}
inline void store_if(bool wanted, float* global, float value) { if (wanted) *global = value; }
inline void prefetch(const void*) {}
void mma_m16n8k8(float (&acc)[4], unsigned a0, unsigned a1, unsigned b);
void mma_m8n8k4(double& acc0, double& acc1, double a, double b);
void ldmatrix_x4(unsigned (&out)[4], const void* row);
#if __CUDA_ARCH__ >= 800 || defined(SIMT_RUNTIME)
void mma_m16n8k16(float (&acc)[4], const unsigned (&a)[4], const unsigned (&b)[2]);
void cp_async_16(void* shared, const void* global);
void cp_async_commit();
void cp_async_wait_impl(int pending);
template <int Pending> void cp_async_wait() { cp_async_wait_impl(Pending); }
#endif
#if __CUDA_ARCH__ >= 900 || defined(SIMT_RUNTIME)
void mma_m16n8k4(double (&acc)[4], double a0, double a1, double b);
#endif
}  // namespace ptx
