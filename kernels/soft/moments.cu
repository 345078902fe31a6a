// The moments under weights that lie in global scratch space. Blocks share out the tiles of rows along x, and the
// sums along y and z.
#include "soft/moments.cuh"

template <class Real, int kOrder>
__global__ void __launch_bounds__(kSoftThreads, kIsDouble<Real> ? 1 : 3)
    weighted_moments(RowsView x, SumBuffers buffers) {
  const long long block = (long long)blockIdx.z * gridDim.y + blockIdx.y;
  MomentSums<Real, Order(kOrder)> sums(buffers, x, block * kSoftThreads + threadIdx.x);
  for (unsigned first = blockIdx.x * buffers.tile_rows; first < x.count; first += gridDim.x * buffers.tile_rows)
    sums.add(first, buffers.weights_of<Real>(first));
  sums.flush();
}
