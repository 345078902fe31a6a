// The assignment step of many k-means problems at once. A block takes one tile of one problem's rows, so long and
// short segments load the GPU evenly. It runs a direct loop against that problem's centres, settles what the loop's
// error leaves in doubt, and moves the rows that changed label between the fixed-point sums.
#include "centroids/fixed_sums.cuh"
#include "core/loops.cuh"
#include "core/minimum.cuh"

// Mirrors `DeviceBlocks` in batched.py. Block i is the members from `starts[i]` to `stops[i]`, of `problems[i]`.
struct DeviceBlocks {
  const int *problems, *starts, *stops;
};

constexpr int kInDoubt = -1;

template <class Loop> struct NearestCenter : Reduction {
  using Real = typename Loop::Real;
  using State = TwoLeast<Real>;
  static constexpr bool kPure = true;
  const Pairs& pairs;
  int* found;  // By place in the tile.

  __device__ State start(int row) const { return State::none(); }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    state.take(sum, column);
    return false;
  }

  __device__ void merge(State& state, const State& other) const { state.take(other); }

  __device__ void finish(const State& state, int row, int place) const {
    const auto margin = Loop::margin(pairs, row);
    found[place] = margin.high(state.best) < margin.low(state.second) ? state.label : kInDoubt;
  }
};

// Returns `label`, or if that is in doubt, the row's nearest centre by the reference. The whole warp calls this, and
// takes one doubtful row at a time, with a centre to each lane.
__device__ __forceinline__ int settled(const Pairs& pairs, int row, int label) {
  const int lane = threadIdx.x % 32;
  for (unsigned doubts = __ballot_sync(kWholeWarp, label == kInDoubt); doubts; doubts &= doubts - 1) {
    const int owner = __ffs(doubts) - 1;
    const int doubtful_row = __shfl_sync(kWholeWarp, row, owner);
    Least nearest = Least::none();
    for (int j = lane; j < pairs.y.count; j += 32)
      nearest.take({squared_reference_sum(pairs.x, doubtful_row, pairs.y, j), j});
    nearest = warp_least(nearest);
    if (lane == owner) label = nearest.key;
  }
  return label;
}

// `pairs.queue` lists the members. `pairs.y` and `totals` are those of problem 0, and the other problems' follow them.
// `labels` start at -1.
ROOMY_TILE_KERNEL assign_batch(Pairs pairs, DeviceBlocks blocks, const int* chosen, int* labels, Totals totals) {
  __shared__ int found[Loop::kRows], n_moves;
  __shared__ Move moves[Loop::kRows];
  const int block = chosen[blockIdx.x];
  const unsigned start = blocks.starts[block];
  const int first_center = blocks.problems[block] * pairs.y.count;
  const long long d = pairs.x.features;
  pairs.queue_length = blocks.stops + block;
  pairs.y.data = static_cast<const char*>(pairs.y.data) + first_center * d * pairs.y.bytes;
  totals.sums += first_center * (d + 1) * totals.limbs;

  if (threadIdx.x == 0) n_moves = 0;
  reduce_tile<Loop>(pairs, start, NearestCenter<Loop>{{}, pairs, found});
  __syncthreads();

#pragma unroll 1
  for (unsigned first = 0; start + first < pairs.end(); first += Loop::kThreads) {
    const unsigned place = first + threadIdx.x;
    const bool live = start + place < pairs.end();
    const int row = pairs.row(start + place);
    const int label = settled(pairs, row, live ? found[place] : 0);
    const int old = live ? labels[start + place] - first_center : label;
    if (label != old) {
      labels[start + place] = first_center + label;
      moves[atomicAdd(&n_moves, 1)] = {row, old, label};
    }
  }
  __syncthreads();

  LabelSums label_sums{totals, pairs.x, reinterpret_cast<unsigned*>(dynamic_shared)};
  label_sums.apply<true>(n_moves, [&](int i) { return moves[i]; });
  label_sums.close();
}

constexpr int kErrorRows = 256;  // As in batched.py.

// Adds up each cluster's squared distances to its point, in a fixed order. A thread takes a row, and then a warp takes
// a cluster. `by_block` is (blocks, k).
KERNEL batch_errors(RowsView x, RowsView points, const int* members, DeviceBlocks blocks, const int* labels, int k,
                    double* by_block) {
  __shared__ double errors[kErrorRows];
  __shared__ int clusters[kErrorRows];
  const int start = blocks.starts[blockIdx.x];
  const int count = blocks.stops[blockIdx.x] - start;
  if (threadIdx.x < count) {
    const int label = labels[start + threadIdx.x];
    errors[threadIdx.x] = squared_reference_sum(x, members[start + threadIdx.x], points, label);
    clusters[threadIdx.x] = label - blocks.problems[blockIdx.x] * k;
  }
  __syncthreads();

  const int lane = threadIdx.x % 32;
  for (int j = threadIdx.x / 32; j < k; j += kErrorRows / 32) {
    double sum = 0;
    for (int place = lane; place < count; place += 32) sum += clusters[place] == j ? errors[place] : 0;
    sum = warp_sum(sum);
    if (lane == 0) by_block[(long long)blockIdx.x * k + j] = sum;
  }
}
