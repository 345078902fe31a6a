// The ceiling that the benchmarks measure tensor-core kernels against: mma.sync on registers, and nothing else.
#include "core/ptx.cuh"

// Each warp runs `repeats` times through chains of products that are independent, to cover the instruction's
// latency. All operands are 1, so each output is the number of multiply-adds done for its thread.
__global__ void mma_rate(int repeats, float* done) {
  constexpr int kChains = 8;
  constexpr unsigned kOnes = 0x3c003c00;  // Two halves.
  const unsigned a[4] = {kOnes, kOnes, kOnes, kOnes}, b[2] = {kOnes, kOnes};

  // Different starts keep the compiler from merging the chains.
  float sums[kChains][4];
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain)
    for (float& sum : sums[chain]) sum = chain;

#pragma unroll 4
  for (int i = 0; i < repeats; ++i)
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) ptx::mma_m16n8k16(sums[chain], a, b);

  float total = 0;
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain)
    for (float sum : sums[chain]) total += sum - chain;
  done[blockIdx.x * blockDim.x + threadIdx.x] = total;
}
