// Swaps of medoids. The backend protocol defines a swap's *gain* and *cost*.
//
// A round is three launches: `price` sums a window of candidates, `decide` picks the best swap or moves the window on,
// and `rank` brings the rows up to date. All progress is kept on the device, so the host queues many rounds unseen.
// Sums are 64-bit fixed point: atomics give the same bytes in any order, and subtracting loses nothing.
#include "core/loops.cuh"

// A candidate's k costs are followed by its gain.
__device__ __forceinline__ void add_to(long long* sum, long long units) {
  if (units != 0) atomicAdd(reinterpret_cast<unsigned long long*>(sum), (unsigned long long)units);
}

// Mirrors `Units` in medoids.py. A term above twice the loss rules its swap out, so `cap` may stand in for it. That
// bounds every sum by n × cap, even with one medoid, whose rows have no second.
struct Units {
  double scale, cap;

  __device__ long long of(double amount) const { return __double2ll_rn(min(amount * scale, cap)); }
};

// Mirrors `Ranks` in medoids.py.
template <class Real> struct Ranks {
  const Real* table;
  int* slots;
  const Real* weights;
  Real *near, *far;
  int *owner, *backup;
  long long* removal;  // What each medoid's leaving would cost if no candidate came.
  int n, k;
  Units units;

  // The weighted way from `from` up to `to`. An infinite way with no weight is NaN, which `min` turns into the cap.
  __device__ long long between(int row, Real from, Real to) const { return units.of((double(to) - from) * weights[row]); }
};

// Mirrors the `progress` array in medoids.py.
struct Progress {
  int first;   // The window's place among the candidates.
  int quiet;   // How many have been priced since the last swap.
  int swaps;
  int leaver;  // The slot that the last round refilled, or -1.
};

// One thread to a row. With no `progress`, every row meets all the medoids, and `removal` starts at zero.
template <class Real> __global__ void rank(Ranks<Real> ranks, const Progress* progress) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= ranks.n || (progress && progress->leaver < 0)) return;
  const auto distance_to = [&](int slot) { return ranks.table[(long long)ranks.slots[slot] * ranks.n + row]; };
  Real near = infinity<Real>(), far = near;
  int owner = 0, backup = 0, from = 0, to = ranks.k;
  if (progress) {
    const int leaver = progress->leaver;
    const bool stale = ranks.owner[row] == leaver || ranks.backup[row] == leaver;
    if (!stale && distance_to(leaver) >= ranks.far[row]) return;
    add_to(ranks.removal + ranks.owner[row], -ranks.between(row, ranks.near[row], ranks.far[row]));
    if (!stale) near = ranks.near[row], far = ranks.far[row], owner = ranks.owner[row], from = leaver, to = leaver + 1;
  }
#pragma unroll 4
  for (int slot = from; slot < to; ++slot) {
    const Real d = distance_to(slot);
    backup = d < near ? owner : d < far ? slot : backup;
    owner = d < near ? slot : owner;
    far = min(max(d, near), far), near = min(d, near);
  }
  ranks.near[row] = near, ranks.far[row] = far, ranks.owner[row] = owner, ranks.backup[row] = backup;
  add_to(ranks.removal + owner, ranks.between(row, near, far));
}

constexpr int kPriceThreads = 256, kBins = 4096, kLoads = 4;

// Block (c, s) takes a share of the line of the window's c-th candidate, and adds to `sums` its costs *less `removal`*.
// Only the rows that lie nearer to it than to their second medoid count towards that, about 2n / k of them, so most of
// the work is one streaming read. Each sum has up to 32 copies on chip, which keeps a warp's atomics apart.
template <class Real>
__global__ void __launch_bounds__(kPriceThreads) price(Ranks<Real> ranks, const int* candidates, int count, const Progress* progress, long long* sums) {
  __shared__ long long bins[kBins];
  const int place = (progress ? progress->first : 0) + blockIdx.x;
  if (place >= count || (progress && progress->quiet >= count)) return;
  const Real* line = ranks.table + (long long)candidates[place] * ranks.n;
  sums += (long long)blockIdx.x * (ranks.k + 1);
  const int copies = min(32, kBins / ranks.k), mine = threadIdx.x % max(copies, 1);
  for (int bin = threadIdx.x; bin < copies * ranks.k; bin += kPriceThreads) bins[bin] = 0;
  __syncthreads();

  long long gain = 0;
  constexpr int kStep = kLoads * kPriceThreads;
  for (long long start = blockIdx.y * kStep + threadIdx.x; start < ranks.n; start += gridDim.y * kStep) {
    Real distances[kLoads], fars[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const long long row = min(start + i * kPriceThreads, ranks.n - 1LL);
      distances[i] = line[row], fars[i] = ranks.far[row];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const long long row = start + i * kPriceThreads;
      if (row >= ranks.n || distances[i] >= fars[i]) continue;
      const Real near = ranks.near[row];
      const long long relief = ranks.between(row, near, max(distances[i], near)) - ranks.between(row, near, fars[i]);
      gain += ranks.between(row, min(distances[i], near), near);
      if (copies) add_to(&bins[ranks.owner[row] * copies + mine], relief); else add_to(sums + ranks.owner[row], relief);
    }
  }
  gain = warp_sum(gain);
  if (threadIdx.x % 32 == 0) add_to(sums + ranks.k, gain);
  __syncthreads();
  for (int slot = threadIdx.x; slot < ranks.k; slot += kPriceThreads) {
    long long total = 0;
    for (int copy = 0; copy < copies; ++copy) total += bins[slot * copies + copy];
    add_to(sums + slot, total);
  }
}

struct Offer {
  long long change;
  int place, slot;

  __device__ void keep_better(const Offer& other) {
    const bool earlier = other.place != place ? other.place < place : other.slot < slot;
    if (other.change < change || (other.change == change && earlier)) *this = other;
  }
};

constexpr int kDecideWarps = 16;

// One block, with a warp to a candidate. It leaves `sums` at zero for the next round. A swap must beat the rounding
// of its 2n terms, and so truly lowers the loss.
KERNEL __launch_bounds__(32 * kDecideWarps) decide(const int* candidates, int count, int window, int n, int k,
                                                   const long long* removal, long long* sums, int* slots, Progress* progress) {
  __shared__ Offer by_warp[kDecideWarps];
  const int first = progress->first, priced = progress->quiet < count ? min(window, count - first) : 0;
  Offer best = {-(long long)n - 1, count, -1};
  for (int c = threadIdx.x / 32; c < priced; c += kDecideWarps) {
    long long* mine = sums + (long long)c * (k + 1);
    const long long gain = mine[k];
    __syncwarp();
    for (int slot = threadIdx.x % 32; slot <= k; slot += 32) {
      if (slot < k) best.keep_better({removal[slot] + mine[slot] - gain, first + c, slot});
      mine[slot] = 0;
    }
  }
  for (int step = 1; step < 32; step *= 2) best.keep_better(exchange(best, step));
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = best;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const Offer& offer : by_warp) best.keep_better(offer);
  progress->leaver = best.slot;
  if (best.slot >= 0) slots[best.slot] = candidates[best.place], progress->quiet = 0, ++progress->swaps;
  else progress->first = (first + priced) % count, progress->quiet += priced;
}

// Prices candidates that have no line. They are the rows of `pairs`; its columns are all rows, in order of their
// medoids, and `notes` gives each one's near, far, weight and medoid. So a thread sums a whole cluster in registers
// before it needs an atomic. Those sums change hands in mid-sweep, which a `Reduction` cannot express.
// The host keeps `sums` under 2**32 items.
TILE_KERNEL screen(Pairs pairs, const Quad<typename Loop::Real>* notes, int k, Units units, long long* sums) {
  using Real = typename Loop::Real;
  constexpr int N = Loop::kMyRows;
  const Finisher<Real> finisher = {pairs.metric};
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    const Span tiles = column_tiles<Loop>(pairs, first);
    if (tiles.begin >= tiles.end) return;
    Loop loop(pairs, first, tiles);
    Real costs[N] = {}, gains[N] = {}, owner = 0;
    const auto flush = [&](Real (&totals)[N], int slot) {
#pragma unroll
      for (int r = 0; r < N; ++r) {
        const unsigned candidate = first + Loop::my_row(r);
        if (candidate < pairs.limit) add_to(sums + (candidate * (k + 1) + slot), units.of(totals[r]));
        totals[r] = 0;
      }
    };
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      loop.compute(tile);
#pragma unroll
      for (int c = 0; c < Loop::kMyColumns; ++c) {
        const int column = tile * Loop::kColumns + Loop::my_column(c);
        if (column >= pairs.y.count) break;
        const Quad<Real> note = notes[column];
        if (note.at[3] != owner) flush(costs, int(owner)), owner = note.at[3];
#pragma unroll
        for (int r = 0; r < N; ++r) {
          const Real excess = (min(finisher(loop.value(r, c)), note.at[1]) - note.at[0]) * note.at[2];
          costs[r] += max(excess, Real(0)), gains[r] -= min(excess, Real(0));
        }
      }
    }
    flush(costs, int(owner)), flush(gains, k);
  });
}
