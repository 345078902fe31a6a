// Moving centres to the means of their rows.
#include "core/reduce.cuh"

// One warp divides one centre's sums, rounding exactly as `FixedPoint.decode` does. `shifts` gets the centre's squared
// move, or -1 if it has no weight.
template <class Real>
__global__ void means(const long long* sums, int limbs, int bits, double scale, double weight_scale, int d,
                      const Real* centers, Real* new_centers, double* shifts) {
  const long long* digits = sums + (long long)blockIdx.x * limbs * (d + 1);
  const long long radix = 1LL << bits;
  const auto decoded = [&](int f) {
    double total = 0;
    long long carry = 0;
    for (int limb = limbs - 1; limb >= 0; --limb) {
      const long long digit = digits[(long long)limb * (d + 1) + f] + carry;
      carry = limb ? (digit + radix / 2) >> bits : 0;
      total = __dadd_rn(total / radix, double(digit - carry * radix));
    }
    return total;
  };
  const double weight = decoded(d) / weight_scale;
  double squares = 0;
  for (int f = threadIdx.x; f < d; f += 32) {
    const long long at = (long long)blockIdx.x * d + f;
    const Real old = centers[at];
    const Real mean = weight > 0 ? Real(decoded(f) / scale / weight) : old;
    new_centers[at] = mean;
    squares += (double(mean) - old) * (double(mean) - old);
  }
  squares = warp_sum(squares);
  if (threadIdx.x == 0) shifts[blockIdx.x] = weight > 0 ? squares : -1;
}

// A mini-batch step (Sculley, 2010), with a block to a centre. The block finds the centre's rows among `blockDim.x` at
// a time. Then each thread adds up its own features, in the rows' order, so that the result is repeatable.
template <class Real>
__global__ void minibatch_update(RowsView x, const double* weights, const int* labels, Real* centers, double* counts) {
  __shared__ unsigned members[32];  // A mask for each warp's rows.
  const int j = blockIdx.x;
  const auto weight_of = [&](long long row) { return weights ? weights[row] : 1.0; };
  double count = counts[j];
  for (long long first = 0; first < x.count; first += blockDim.x) {
    const long long mine = first + threadIdx.x;
    const bool member = mine < x.count && labels[mine] == j;
    const double gained = block_sum(member ? weight_of(mine) : 0);  // Its barriers guard `members` too.
    const unsigned mask = __ballot_sync(kWholeWarp, member);
    if (threadIdx.x % 32 == 0) members[threadIdx.x / 32] = mask;
    __syncthreads();
    count += gained;
    for (int f = threadIdx.x; f < x.features && gained > 0; f += blockDim.x) {
      Real& center = centers[(long long)j * x.features + f];
      double residual = 0;
      for (unsigned warp = 0; warp < blockDim.x / 32; ++warp)
        for (unsigned left = members[warp]; left; left &= left - 1) {
          const int row = first + 32 * warp + __ffs(left) - 1;
          residual += weight_of(row) * (x.value(row, f) - center);
        }
      center += residual / count;
    }
  }
  if (threadIdx.x == 0) counts[j] = count;
}
