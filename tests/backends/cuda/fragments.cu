// One warp runs one instruction. Each array holds every lane's fragment, in the order of the instruction's operands.
template <class T, int N> using Fragments = T (*)[N];

template <int Depth> __global__ void product(void* a, void* b, void* c) {
  const int lane = threadIdx.x;
  if constexpr (Depth == 16) {
    ptx::mma_m16n8k16(Fragments<float, 4>(c)[lane], Fragments<unsigned, 4>(a)[lane], Fragments<unsigned, 2>(b)[lane]);
  } else {
    const double* mine = Fragments<double, 2>(a)[lane];
    ptx::mma_m16n8k4(Fragments<double, 4>(c)[lane], mine[0], mine[1], static_cast<double*>(b)[lane]);
  }
}

__global__ void load_matrices(const uint4* lines, void* out) {
  __shared__ uint4 staged[32];
  ptx::cp_async_16(staged + threadIdx.x, lines + threadIdx.x);
  ptx::cp_async_commit();
  ptx::cp_async_wait<0>();
  __syncthreads();
  ptx::ldmatrix_x4(Fragments<unsigned, 4>(out)[threadIdx.x], staged + threadIdx.x);
}
