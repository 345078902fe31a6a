// All inline PTX. The emulator brings its own definitions of the first part, so only a GPU can test that text.
#pragma once

namespace ptx {
#ifndef SIMT_EMULATOR
__device__ inline unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

// Halves travel as their bits, so that no kernel needs a toolkit header.
__device__ inline float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// CuPy compiles with denormals flushed to zero. These two still see them.
__device__ inline double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

__device__ inline float unequal(float a, float b) {
  float one_or_zero;
  asm("set.ne.f32.f32 %0, %1, %2;" : "=f"(one_or_zero) : "f"(a), "f"(b));
  return one_or_zero;
}

// Good to about 20 bits. CUDA's own rsqrt has a branch and a call for odd cases.
__device__ inline double rough_rsqrt(double value) {
  double inverse;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(value));
  return inverse;
}

// The compiler turns a guarded store into a branch around the work for its value, which triples an unrolled tile.
__device__ inline void store_if(bool wanted, float* global, float value) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.f32 [%1], %2; }"
               :: "r"(int(wanted)), "l"(__cvta_generic_to_global(global)), "f"(value));
}

__device__ inline void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(__cvta_generic_to_global(global)));
}

__device__ inline void ldmatrix_x4(unsigned (&r)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

__device__ inline void mma_m16n8k8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(b));
}

// From sm_80. No loop that calls it is compiled for Turing.
__device__ inline void mma_m8n8k4(double& c0, double& c1, double a, double b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+d"(c0), "+d"(c1) : "d"(a), "d"(b));
}

#if __CUDA_ARCH__ >= 900
__device__ inline void mma_m16n8k4(double (&c)[4], double a0, double a1, double b) {
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a0), "d"(a1), "d"(b));
}
#endif

#if __CUDA_ARCH__ >= 800
__device__ inline void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ inline void cp_async_16(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
               :: "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)) : "memory");
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending> __device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
}
#endif
#endif

#if __CUDA_ARCH__ < 900
__device__ inline void mma_m16n8k4(double (&c)[4], double a0, double a1, double b) {
  mma_m8n8k4(c[0], c[1], a0, b);
  mma_m8n8k4(c[2], c[3], a1, b);
}
#endif

// Turing has neither instruction: it takes two half-depth products, and copies at once through registers.
#if __CUDA_ARCH__ < 800
__device__ inline void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  mma_m16n8k8(c, a[0], a[1], b[0]);
  mma_m16n8k8(c, a[2], a[3], b[1]);
}

__device__ inline void cp_async_16(void* shared, const void* global) {
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
}

__device__ inline void cp_async_commit() {}
template <int Pending> __device__ void cp_async_wait() {}
#endif
}  // namespace ptx
