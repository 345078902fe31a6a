// Clusters as centres. A cost is 2 |gap|² / (h_i + h_j), where the *lightness* h is 1 / size for Ward, and otherwise 1.
//
// Searches estimate costs from the centres rounded to single numbers. `verify_partners` takes the true cost of every
// pair that could beat a row's best so far. With few features it walks a tree, and needs no start. With many,
// `guess_partners` first sweeps for each row's two least estimates, and queues only the rows where they are close.
#include "linkage/generic_linkage.cuh"
#include "neighbors/traversal.cuh"

// Mirrors `CenterArrays` in linkage.py.
struct Centers {
  const double* anchors;
  double* offsets;  // Its first rows may be the anchors.
  int* slots;
  const double* sizes;
  int features;
  Method method;

  __device__ double offset(long long i, int f) const { return offsets[(long long)slots[i] * features + f]; }

  __device__ double gap(long long i, long long j, int f) const {
    return (anchors[i * features + f] - anchors[j * features + f]) + (offset(i, f) - offset(j, f));
  }

  __device__ double weighed(double sum, long long i, long long j) const {
    return method == Method::kWard ? sum * (2 * (sizes[i] * sizes[j]) / (sizes[i] + sizes[j])) : sum;
  }

  __device__ double squares(long long i, long long j, int first, int step) const {
    double sum = 0;
#pragma unroll 1
    for (int f = first; f < features; f += step) sum = fma(gap(i, j, f), gap(i, j, f), sum);
    return sum;
  }

  // The same for (j, i), to the last bit.
  __device__ double cost(int i, int j) const { return weighed(squares(i, j, 0, 1), i, j); }

  __device__ int lanes() const { return features < 8 ? 1 : 8; }  // Eight lanes read whole cache sectors.

  __device__ double cost(const Turn& turn, long long j, bool wanted) const {
    double sum = wanted ? squares(turn.kept, j, threadIdx.x % lanes(), lanes()) : 0;
    if (lanes() > 1) sum = warp_sum<8>(sum);
    return wanted ? weighed(sum, turn.kept, j) : 0;
  }

  // A thread overwrites only the feature that it has just read, and the slot changes once all have read the old one.
  __device__ void begin(const Turn& turn) const {
    const double share = turn.merge.share(method);
    for (int f = threadIdx.x; f < features; f += blockDim.x)
      offsets[(long long)turn.gone * features + f] = offset(turn.kept, f) + share * gap(turn.gone, turn.kept, f);
    __syncthreads();
    if (threadIdx.x == 0) slots[turn.kept] = turn.gone;
  }
};

KERNEL __launch_bounds__(1024) run_centers(Centers centers, Run run, int turns) { take_turns(centers, run, turns); }

// Mirrors `Search` in linkage.py. The arrays go by cluster.
struct Search {
  Centers centers;
  const float *lightness, *node_lightness;  // The second holds the least and the greatest under each node.
  int* nearest;
  double* costs;
  int *doubtful, *n_doubtful;
};

// What the two kernels share. A *score* is a pair's estimate over h_i + h_j.
template <class Loop> struct Scoring : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kPure = true;
  const Pairs& pairs;
  const Search& search;

  __device__ Real score(float lightness, int row, int column, Real sum) const {
    const float weight = __fdividef(1, lightness + __ldg(search.lightness + min(column, pairs.y.count - 1)));
    return row == column ? infinity<Real>() : sum * weight;
  }

  // The greatest score of a pair of this cost or less. Rounding two centres near p moves their distance r by
  // e <= 2^-52 |p|, and (r + e)² <= (1 + 2^-18) r² + 2^19 e². A margin's high(s) / s never rises, so the worst
  // case is a partner of no lightness. The last factor covers the roundings in `score`.
  __device__ Real ceiling(int row, double cost) const {
    double square = 0;
#pragma unroll 1
    for (int f = 0; f < pairs.x.features; ++f) square += pairs.x.value(row, f) * pairs.x.value(row, f);
    const double lightness = search.lightness[row], sum = cost * lightness * (0.5 + 0x1p-17) + 0x1p-84 * square;
    return rounded_up<Real>(Loop::margin(pairs, row).high(rounded_up<Real>(sum)) / lightness * (1 + 0x1p-18));
  }
};

template <class Loop> struct Guess : Scoring<Loop> {
  using Real = typename Loop::Real;
  using State = TwoLeast<Real>;

  __device__ State start(int row) const { return State::none(row == 0); }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    state.take(this->score(__ldg(this->search.lightness + row), row, column, sum), column);
    return false;
  }

  __device__ void merge(State& state, const State& other) const { state.take(other); }

  __device__ __forceinline__ void finish(const State& state, int row, int place) const {
    const Search& search = this->search;
    search.nearest[row] = state.label, search.costs[row] = search.centers.cost(row, state.label);
    if (!(state.second > this->ceiling(row, search.costs[row]))) search.doubtful[atomicAdd(search.n_doubtful, 1)] = row;
  }
};

template <class Loop> struct Verify : Scoring<Loop> {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true;
  struct State {
    double cost;
    Real ceiling;
    float lightness;
    int label;
  };

  __device__ State start(int row) const {
    const Search& search = this->search;
    return {search.costs[row], this->ceiling(row, search.costs[row]), search.lightness[row], search.nearest[row] ^ row};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    return node.low <= state.ceiling * (state.lightness + this->search.node_lightness[2 * node.number + 1]);
  }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    return !(this->score(state.lightness, row, column, sum) > state.ceiling);
  }

  // Here a label is the row XOR the column, since the least of those wins a tie.
  __device__ void merge(State& state, const State& other) const {
    if (other.cost < state.cost || (other.cost == state.cost && other.label < state.label))
      state.cost = other.cost, state.label = other.label;
  }

  __device__ void settle(State& state, int row, int column, double) const {
    if (row != column) merge(state, {this->search.centers.cost(row, column), 0, 0, row ^ column});
    if constexpr (kWalks<Loop>) state.ceiling = this->ceiling(row, state.cost);
  }

  __device__ void finish(const State& state, int row, int place) const {
    this->search.nearest[row] = state.label ^ row, this->search.costs[row] = state.cost;
  }
};

ROOMY_TILE_KERNEL guess_partners(Pairs pairs, Search search) { reduce<Loop>(pairs, Guess<Loop>{{{}, pairs, search}}); }

ROOMY_TILE_KERNEL verify_partners(Pairs pairs, Tree tree, Search partners) {
  search<Loop>(pairs, tree, Verify<Loop>{{{}, pairs, partners}});
}
