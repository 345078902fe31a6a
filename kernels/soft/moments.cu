// The sums of a slab of weights. Blocks share out the tiles of rows along x, and the sums along y and z.
#include "soft/moments.cuh"

template <class Real, int kOrder>
__global__ void __launch_bounds__(kSoftThreads, kIsDouble<Real> ? 1 : 3) slab_moments(Rows x, Soft soft) {
  const long long block = (long long)blockIdx.z * gridDim.y + blockIdx.y;
  MomentSums<Real, Order(kOrder)> sums(soft, x, block * kSoftThreads + threadIdx.x);
  for (unsigned first = blockIdx.x * soft.rows; first < x.count; first += gridDim.x * soft.rows)
    sums.add(first, soft.lines_of<Real>(first));
  sums.flush();
}
