// The steps of greedy k-means++. Each reads its inputs from device memory, so the host never waits.
//
// `closest` holds each row's reference sum to its nearest seed. `trial` prices the candidates in one pass, and marks
// the rows that each might win; `adopt` then reads only the cheapest one's marked rows. The filter's prices are rough,
// so after it `reprice` measures the candidates that it could not tell apart. Every sum is taken in a fixed order.
#include "core/loops.cuh"

// Mirrors `Costs` in seeding.py.
struct Costs {
  double* closest;
  const double* weights;
  double* by_segment;  // The total cost of each `kSegment` rows.
  int n;

  __device__ double weighted(int row, double sum) const { return weights ? weights[row] * sum : sum; }
};

constexpr int kSegment = 1024, kDrawThreads = 128;

// Mirrors `Marks` in seeding.py.
struct Marks {
  unsigned* words;  // (tiles of candidates, n), with a bit for each candidate of the tile.
  int candidates, tile_columns;
};

// The candidates are the columns, and blockIdx.y picks one tile of them. `partial` is (candidates, gridDim.x) prices;
// the filter follows them with as many bounds on their errors. Sums run down columns, so this is no `Reduction`.
TILE_KERNEL trial(Pairs pairs, Costs costs, Marks marks, double* partial) {
  using Real = typename Loop::Real;
  static_assert(Loop::kColumns <= 32, "a row's marks fit one word");
  const int tile = blockIdx.y, columns_left = pairs.y.count - tile * Loop::kColumns;
  double prices[Loop::kMyColumns] = {}, errors[Loop::kMyColumns] = {};
  for_each_tile<Loop>(pairs, [&](unsigned first) {
    Loop loop(pairs, first, {tile, tile + 1});
    double closest[Loop::kMyRows];  // Asked for now, so that they arrive during the sweep.
#pragma unroll
    for (int r = 0; r < Loop::kMyRows; ++r) closest[r] = costs.closest[pairs.row(first + Loop::my_row(r))];
    loop.compute(tile);
#pragma unroll
    for (int r = 0; r < Loop::kMyRows; ++r) {
      const int row = pairs.row(first + Loop::my_row(r));
      const bool live = first + Loop::my_row(r) < pairs.end();
      const double weight = live ? costs.weighted(row, 1) : 0;
      const Real cutoff = Loop::margin(pairs, row).high(rounded_up<Real>(closest[r]));
      // The filter's margin widens as sums grow, so this bounds the error of any sum that is capped at `closest`.
      const double error = weight > 0 ? weight * (cutoff - closest[r]) : 0;
      unsigned mark = 0;
#pragma unroll
      for (int c = 0; c < Loop::kMyColumns; ++c) {
        if (Loop::my_column(c) >= columns_left) break;
        if (loop.value(r, c) <= cutoff) mark |= 1u << Loop::my_column(c), errors[c] += error;
        prices[c] += weight * min(closest[r], double(loop.value(r, c)));
      }
      mark = across_lanes<Loop::kLanes>(mark, [](unsigned a, unsigned b) { return a | b; });
      if (live && threadIdx.x % Loop::kLanes == 0) marks.words[(long long)tile * costs.n + row] = mark;
    }
  });

  const auto write = [&](const double (&mine)[Loop::kMyColumns], int first_line) {
    __shared__ double by_thread[Loop::kColumns][Loop::kThreads / Loop::kLanes + 1];
    __syncthreads();
#pragma unroll
    for (int c = 0; c < Loop::kMyColumns; ++c) by_thread[Loop::my_column(c)][threadIdx.x / Loop::kLanes] = mine[c];
    __syncthreads();
    if (threadIdx.x >= min(Loop::kColumns, columns_left)) return;
    double total = 0;
    for (int i = 0; i < Loop::kThreads / Loop::kLanes; ++i) total += by_thread[threadIdx.x][i];
    partial[(long long)(first_line + tile * Loop::kColumns + threadIdx.x) * gridDim.x + blockIdx.x] = total;
  };
  write(prices, 0);
  if constexpr (Loop::kFilters) write(errors, marks.candidates);
}

// A block to a line.
KERNEL add_lines(const double* partial, int length, double* totals) {
  double total = 0;
  for (int i = threadIdx.x; i < length; i += blockDim.x) total += partial[(long long)blockIdx.x * length + i];
  total = block_sum(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// Returns the cost of the block's segment with `seed` added, whose marks are those of candidate `c`, and lowers `after`
// to match unless it is null. The marked rows are gathered first, so that all lanes are busy with reference sums.
// With no marks, the seed is the first and every row is measured.
__device__ inline double cost_with(const Rows& x, const Costs& costs, Marks marks, int c, int seed, double* after) {
  __shared__ int marked[kSegment], count;
  __shared__ double closest[kSegment];
  const int first = blockIdx.x * kSegment, size = min(kSegment, costs.n - first);
  const unsigned* words = marks.words ? marks.words + (long long)(c / marks.tile_columns) * costs.n + first : nullptr;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    closest[i] = words ? costs.closest[first + i] : infinity<double>();
    if (!words || words[i] >> c % marks.tile_columns & 1) marked[atomicAdd(&count, 1)] = i;
  }
  __syncthreads();
  for (int m = threadIdx.x; m < count; m += blockDim.x) {
    const int i = marked[m];
    closest[i] = min(closest[i], squared_reference(x, first + i, x, seed));
    if (after) after[first + i] = closest[i];
  }
  __syncthreads();
  double total = 0;
  for (int i = threadIdx.x; i < size; i += blockDim.x) total += costs.weighted(first + i, closest[i]);
  return block_sum(total);
}

// A block to a segment. `rough` is the prices and then their errors. `partial` is (candidates, gridDim.x), and gets
// infinity for a candidate that cannot be the cheapest, zero for one that must be, and otherwise its true price.
KERNEL reprice(Rows x, Costs costs, Marks marks, const double* rough, double* partial, const int* candidates) {
  const auto bound = [&](int c, int side) {  // The factor covers the rounding of the sums.
    return rough[c] + side * (rough[marks.candidates + c] + 0x1p-30 * fabs(rough[c]));
  };
  double bar = infinity<double>();
  int contenders = 0;
  for (int c = 0; c < marks.candidates; ++c) bar = min(bar, bound(c, 1));
  for (int c = 0; c < marks.candidates; ++c) contenders += bound(c, -1) <= bar;
  for (int c = 0; c < marks.candidates; ++c) {
    double price = bound(c, -1) <= bar ? 0 : infinity<double>();
    if (price == 0 && contenders > 1) price = cost_with(x, costs, marks, c, candidates[c], nullptr);
    if (threadIdx.x == 0) partial[(long long)c * gridDim.x + blockIdx.x] = price;
  }
}

// A block to a segment. `seed` gets the cheapest candidate's row. A lone candidate needs no price.
KERNEL adopt(Rows x, Costs costs, Marks marks, const double* prices, const int* candidates, int* seed) {
  int best = 0;
  for (int c = 1; c < marks.candidates; ++c) best = prices[c] < prices[best] ? c : best;
  const double total = cost_with(x, costs, marks, best, candidates[best], costs.closest);
  if (threadIdx.x != 0) return;
  costs.by_segment[blockIdx.x] = total;
  if (blockIdx.x == 0) *seed = candidates[best];
}

// Returns the item of [begin, end) where the running cost first passes `target`, and takes the cost before it off
// `target`. If rounding leaves the sum short, it is the last item of any cost; if none has any, it is -1.
template <class Cost> __device__ int walk(int begin, int end, double& target, Cost cost) {
  int found = -1;
  double before = 0, running = 0;
  for (int i = begin; i < end && running <= target; ++i)
    if (const double next = cost(i); next > 0) found = i, before = running, running += next;
  target -= before;
  return found;
}

// As `walk` over [0, count), with the block adding up a share each first. Every thread gets the same answer.
template <class Cost> __device__ int find(int count, double& target, bool as_fraction, Cost cost) {
  __shared__ double shares[kDrawThreads];
  const int share = (count - 1) / kDrawThreads + 1;
  double mine = 0;
  for (int i = threadIdx.x * share; i < min(count, int(threadIdx.x + 1) * share); ++i) mine += cost(i);
  __syncthreads();
  shares[threadIdx.x] = mine;
  __syncthreads();
  if (as_fraction) target *= block_sum(mine);
  const int owner = walk(0, kDrawThreads, target, [&](int i) { return shares[i]; });
  return owner < 0 ? -1 : walk(owner * share, min(count, (owner + 1) * share), target, cost);
}

// One block takes one draw: it finds the segment, then the row.
KERNEL draw(Costs costs, const double* uniforms, int first_seed, int* drawn) {
  double target = uniforms[blockIdx.x];
  const int segment = find((costs.n - 1) / kSegment + 1, target, true, [&](int i) { return costs.by_segment[i]; });
  int row = first_seed;
  if (segment >= 0) {
    const int first = segment * kSegment;
    row = first + find(min(kSegment, costs.n - first), target, false,
                       [&](int i) { return costs.weighted(first + i, costs.closest[first + i]); });
  }
  if (threadIdx.x == 0) drawn[blockIdx.x] = row;
}
