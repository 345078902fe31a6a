// FasterPAM's swaps of medoids. The backend protocol defines a candidate's *gain* and a medoid's *removal loss*.
//
// An iteration is three launches: `evaluate_swaps` adds these up for a window of candidates, `choose_swap` makes the
// best swap or moves the window on, and `update_nearest` brings the rows up to date. All progress is kept on the
// device, so the host queues many iterations unseen.
//
// A candidate has k + 1 `sums`: its removal losses, and then its gain. They are 64-bit fixed point, so atomics give the
// same bytes in any order, and subtracting loses nothing.
#include "core/loops.cuh"

__device__ __forceinline__ void add_to(long long* sum, long long units) {
  if (units != 0) atomicAdd(reinterpret_cast<unsigned long long*>(sum), (unsigned long long)units);
}

// Mirrors `LossUnits` in fasterpam.py. A term above twice the loss rules its swap out, so `cap` may stand in for it.
// That bounds every sum by n × cap, even with one medoid, whose rows have no second.
struct LossUnits {
  double scale, cap;

  __device__ long long of(double amount) const { return __double2ll_rn(min(amount * scale, cap)); }
};

// Mirrors `NearestMedoids` in fasterpam.py. A *cluster* is a place in `medoids`.
template <class Real> struct NearestMedoids {
  const Real* distances;  // From each candidate to each row.
  int* medoids;
  const Real* weights;
  Real *d_nearest, *d_second;
  int *nearest, *second;      // Clusters.
  long long* removal_losses;  // With no candidate.
  int n, k;
  LossUnits units;

  // The loss that a row adds as its distance rises. An infinite rise of no weight is NaN, which `min` makes the cap.
  __device__ long long rise(int row, Real from, Real to) const { return units.of((double(to) - from) * weights[row]); }
};

// Mirrors `SwapProgress` in fasterpam.py.
struct SwapProgress {
  int first;       // The window's place among the candidates.
  int since_swap;  // How many have been evaluated since the last swap.
  int n_swaps;
  int swapped;  // The cluster whose medoid the last iteration replaced, or −1.
};

// One thread to a row. With no `progress`, every row looks at all the medoids, and `removal_losses` start at zero.
template <class Real> __global__ void update_nearest(NearestMedoids<Real> cache, const SwapProgress* progress) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= cache.n || (progress && progress->swapped < 0)) return;
  const auto distance_to = [&](int c) { return cache.distances[(long long)cache.medoids[c] * cache.n + row]; };

  Real d_nearest = infinity<Real>(), d_second = infinity<Real>();
  int nearest = 0, second = 0;
  int begin = 0, end = cache.k;  // The clusters to look at.
  if (progress) {
    const int swapped = progress->swapped;
    const bool lost_either = cache.nearest[row] == swapped || cache.second[row] == swapped;
    if (!lost_either && distance_to(swapped) >= cache.d_second[row]) return;
    add_to(cache.removal_losses + cache.nearest[row], -cache.rise(row, cache.d_nearest[row], cache.d_second[row]));
    if (!lost_either) {
      d_nearest = cache.d_nearest[row];
      d_second = cache.d_second[row];
      nearest = cache.nearest[row];
      begin = swapped;
      end = swapped + 1;
    }
  }
#pragma unroll 4
  for (int cluster = begin; cluster < end; ++cluster) {
    const Real d = distance_to(cluster);
    if (d < d_second) second = d < d_nearest ? nearest : cluster;
    if (d < d_nearest) nearest = cluster;
    d_second = min(max(d, d_nearest), d_second);
    d_nearest = min(d, d_nearest);
  }
  cache.d_nearest[row] = d_nearest;
  cache.d_second[row] = d_second;
  cache.nearest[row] = nearest;
  cache.second[row] = second;
  add_to(cache.removal_losses + nearest, cache.rise(row, d_nearest, d_second));
}

constexpr int kEvaluateThreads = 256;
constexpr int kBins = 4096;
constexpr int kLoads = 4;  // In flight for each thread.

// Block (c, p) takes part p of the rows for the window's c-th candidate. It adds to `sums` the gain, and how far the
// candidate *changes* each removal loss. Only rows that lie nearer to it than to their second medoid count towards
// those, about 2n / k of them, so most of the work is one streaming read. Each sum has up to 32 copies on chip, which
// keeps a warp's atomics apart.
template <class Real>
__global__ void __launch_bounds__(kEvaluateThreads)
    evaluate_swaps(NearestMedoids<Real> cache, const int* candidates, int count, const SwapProgress* progress,
                   long long* sums) {
  __shared__ long long bins[kBins];
  const int place = (progress ? progress->first : 0) + blockIdx.x;
  if (place >= count || (progress && progress->since_swap >= count)) return;
  const Real* to_candidate = cache.distances + (long long)candidates[place] * cache.n;
  sums += (long long)blockIdx.x * (cache.k + 1);
  const int copies = min(32, kBins / cache.k);
  const int my_copy = threadIdx.x % max(copies, 1);
  for (int bin = threadIdx.x; bin < copies * cache.k; bin += kEvaluateThreads) bins[bin] = 0;
  __syncthreads();

  long long gain = 0;
  constexpr int kStride = kLoads * kEvaluateThreads;
  for (long long start = blockIdx.y * kStride + threadIdx.x; start < cache.n; start += gridDim.y * kStride) {
    Real d[kLoads], d_second[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const long long row = min(start + i * kEvaluateThreads, cache.n - 1LL);
      d[i] = to_candidate[row];
      d_second[i] = cache.d_second[row];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const long long row = start + i * kEvaluateThreads;
      if (row >= cache.n || d[i] >= d_second[i]) continue;
      const Real d_nearest = cache.d_nearest[row];
      gain += cache.rise(row, min(d[i], d_nearest), d_nearest);
      const long long with_candidate = cache.rise(row, d_nearest, max(d[i], d_nearest));
      const long long change = with_candidate - cache.rise(row, d_nearest, d_second[i]);
      if (copies)
        add_to(&bins[cache.nearest[row] * copies + my_copy], change);
      else
        add_to(sums + cache.nearest[row], change);
    }
  }
  gain = warp_sum(gain);
  if (threadIdx.x % 32 == 0) add_to(sums + cache.k, gain);
  __syncthreads();
  for (int cluster = threadIdx.x; cluster < cache.k; cluster += kEvaluateThreads) {
    long long total = 0;
    for (int copy = 0; copy < copies; ++copy) total += bins[cluster * copies + copy];
    add_to(sums + cluster, total);
  }
}

struct Swap {
  long long loss_change;
  int place;  // Among the candidates.
  int cluster;

  __device__ void keep_better(const Swap& other) {
    const bool earlier = other.place != place ? other.place < place : other.cluster < cluster;
    if (other.loss_change < loss_change || (other.loss_change == loss_change && earlier)) *this = other;
  }
};

constexpr int kChooseWarps = 16;

// One block, with a warp to a candidate. It leaves `sums` at zero for the next iteration.
KERNEL __launch_bounds__(32 * kChooseWarps)
    choose_swap(const int* candidates, int count, int window, int n, int k, const long long* removal_losses,
                long long* sums, int* medoids, SwapProgress* progress) {
  __shared__ Swap by_warp[kChooseWarps];
  const int first = progress->first;
  const int n_evaluated = progress->since_swap < count ? min(window, count - first) : 0;
  // A swap must beat the rounding of its 2n terms, and so truly lowers the loss.
  Swap best = {-(long long)n - 1, count, -1};
  for (int c = threadIdx.x / 32; c < n_evaluated; c += kChooseWarps) {
    long long* its_sums = sums + (long long)c * (k + 1);
    const long long gain = its_sums[k];
    __syncwarp();
    for (int cluster = threadIdx.x % 32; cluster <= k; cluster += 32) {
      if (cluster < k) best.keep_better({removal_losses[cluster] + its_sums[cluster] - gain, first + c, cluster});
      its_sums[cluster] = 0;
    }
  }
  for (int step = 1; step < 32; step *= 2) best.keep_better(exchange(best, step));
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = best;
  __syncthreads();
  if (threadIdx.x != 0) return;

  for (const Swap& swap : by_warp) best.keep_better(swap);
  progress->swapped = best.cluster;
  if (best.cluster >= 0) {
    medoids[best.cluster] = candidates[best.place];
    progress->since_swap = 0;
    ++progress->n_swaps;
  } else {
    progress->first = (first + n_evaluated) % count;
    progress->since_swap += n_evaluated;
  }
}

enum RecordField { kToNearest, kToSecond, kWeight, kCluster };

// Evaluates candidates whose distances are not stored. They are the rows of `pairs`. Its columns are all n rows, in
// order of their clusters, and each has one of the `records`. So a thread sums a whole cluster in registers before it
// needs an atomic. Those sums are flushed in mid-sweep, which a `Reduction` cannot express.
// The host keeps `sums` under 2**32 items.
TILE_KERNEL evaluate_swaps_of_rows(Pairs pairs, const Quad<typename Loop::Real>* records, int k, LossUnits units,
                                   long long* sums) {
  using Real = typename Loop::Real;
  constexpr int N = Loop::kMyRows;
  const Finisher<Real> finisher = {pairs.metric};
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    const Span tiles = column_tiles<Loop>(pairs, first);
    if (tiles.begin >= tiles.end) return;
    Loop loop(pairs, first, tiles);
    Real removal_losses[N] = {};
    Real gains[N] = {};
    Real cluster = 0;
    const auto flush = [&](Real (&totals)[N], int which_sum) {
#pragma unroll
      for (int r = 0; r < N; ++r) {
        const unsigned candidate = first + Loop::my_row(r);
        if (candidate < pairs.limit) add_to(sums + (candidate * (k + 1) + which_sum), units.of(totals[r]));
        totals[r] = 0;
      }
    };
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      loop.compute(tile);
#pragma unroll
      for (int c = 0; c < Loop::kMyColumns; ++c) {
        const int column = tile * Loop::kColumns + Loop::my_column(c);
        if (column >= pairs.y.count) break;
        const Quad<Real> record = records[column];
        if (record.at[kCluster] != cluster) {
          flush(removal_losses, int(cluster));
          cluster = record.at[kCluster];
        }
#pragma unroll
        for (int r = 0; r < N; ++r) {
          const Real clipped = min(finisher(loop.value(r, c)), record.at[kToSecond]);
          const Real rise = (clipped - record.at[kToNearest]) * record.at[kWeight];
          removal_losses[r] += max(rise, Real(0));
          gains[r] -= min(rise, Real(0));
        }
      }
    }
    flush(removal_losses, int(cluster));
    flush(gains, k);
  });
}
