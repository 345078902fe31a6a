// The inner loop of DIANA. Each move depends on the last, so one block makes them all, with no launch in between.
#include "core/minimum.cuh"

// Mirrors `Splinter` in the backend protocol. A thread reads and writes only its own rows of these.
struct Splinter {
  const double* sums;
  double* toward;
  double* gains;
};

// `result` gets the new size, and whether the split is complete.
KERNEL __launch_bounds__(1024) grow_splinter(Splinter splinter, int m, int size, const int* candidates,
                                             int n_candidates, const double* distances, int* result) {
  const double* moved = nullptr;  // The distances from the row that has just left.
  for (int mover = -1;; ++size) {
    Least best = Least::none();
    for (long long i = threadIdx.x; i < m; i += blockDim.x) {
      double gain = splinter.gains[i];
      if (moved) {
        const double toward = splinter.toward[i] += moved[i];
        const bool stays = i != mover && gain > -infinity<double>();
        gain = __dmul_rn(splinter.sums[i] - toward, size) - __dmul_rn(toward, m - size - 1);
        splinter.gains[i] = gain = stays ? gain : -infinity<double>();
      }
      best.take({-gain, i});
    }
    best = block_least(best);
    mover = best.key;
    const bool complete = moved && (best.value >= 0 || size == m - 1);
    Least slot = Least::none();
    for (int c = threadIdx.x; c < n_candidates; c += blockDim.x)
      if (candidates[c] == mover) slot.take({0, c});
    slot = block_least(slot);
    if (complete || slot.value != 0) {
      if (threadIdx.x == 0) result[0] = size, result[1] = complete;
      return;
    }
    moved = distances + slot.key * m;
  }
}
