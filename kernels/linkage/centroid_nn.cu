// Ward, centroid and median linkage on centres. The dissimilarity of two clusters is 2 |gap|² / (h_i + h_j), where the
// *inverse size* h is 1 / size under Ward's method and otherwise 1.
//
// Searches estimate it from the anchors, which are the centres rounded. `verify_nearest` works out the true value for
// every pair that could beat a cluster's best so far. With few features it traverses a tree, and needs no start. With
// many, `guess_nearest` first sweeps for each cluster's two least estimates, and queues those where they are close.
#include "linkage/generic_linkage.cuh"
#include "neighbors/traversal.cuh"

// Mirrors `CenterArrays` in centroid_nn.py. `ClusterCenters` in backends/centroid_clusters.py explains the arrays.
struct CenterArrays {
  const double* anchors;
  double* offsets;  // Its first rows may be the anchors.
  int* offset_rows;
  const double* sizes;
  int features;
  Method method;

  __device__ double offset(long long i, int f) const { return offsets[(long long)offset_rows[i] * features + f]; }

  __device__ double gap(long long i, long long j, int f) const {
    return (anchors[i * features + f] - anchors[j * features + f]) + (offset(i, f) - offset(j, f));
  }

  __device__ double squared_gap(long long i, long long j, int first_feature, int stride) const {
    double sum = 0;
#pragma unroll 1
    for (int f = first_feature; f < features; f += stride) sum = fma(gap(i, j, f), gap(i, j, f), sum);
    return sum;
  }

  __device__ double weighted(double sum, long long i, long long j) const {
    return method == Method::kWard ? sum * (2 * (sizes[i] * sizes[j]) / (sizes[i] + sizes[j])) : sum;
  }

  // The same for (j, i), to the last bit.
  __device__ double dissimilarity_between(int i, int j) const { return weighted(squared_gap(i, j, 0, 1), i, j); }

  // The rest serves `generic_linkage`.

  __device__ int lanes() const { return features < 8 ? 1 : 8; }  // Eight lanes read whole cache sectors.

  __device__ double dissimilarity(const LinkageStep& step, long long j, bool wanted) const {
    double sum = wanted ? squared_gap(step.kept, j, threadIdx.x % lanes(), lanes()) : 0;
    if (lanes() > 1) sum = warp_sum<8>(sum);
    return wanted ? weighted(sum, step.kept, j) : 0;
  }

  // A thread overwrites only the feature that it has just read, and `offset_rows` changes once all have read it.
  __device__ void begin_merge(const LinkageStep& step) const {
    const double share = step.merge.share(method);
    for (int f = threadIdx.x; f < features; f += blockDim.x)
      offsets[(long long)step.gone * features + f] = offset(step.kept, f) + share * gap(step.gone, step.kept, f);
    __syncthreads();
    if (threadIdx.x == 0) offset_rows[step.kept] = step.gone;
  }
};

KERNEL __launch_bounds__(1024) merge_closest_centers(CenterArrays centers, GenericLinkage linkage, int n_steps) {
  generic_linkage(centers, linkage, n_steps);
}

// Mirrors `CenterSearch` in centroid_nn.py. The arrays go by cluster.
struct CenterSearch {
  CenterArrays centers;
  const float* inverse_sizes;
  const float* node_inverse_sizes;  // The least and the greatest under each node.
  int* nearest;
  double* dissimilarities;
  int *doubtful, *n_doubtful;
};

// What the two kernels share. A pair's *score* is its estimated |gap|² over h_i + h_j.
template <class Loop> struct Scoring : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kPure = true;
  const Pairs& pairs;
  const CenterSearch& clusters;

  __device__ Real score(float inverse_size, int row, int column, Real sum) const {
    const float theirs = __ldg(clusters.inverse_sizes + min(column, pairs.y.count - 1));
    const float weight = __fdividef(1, inverse_size + theirs);
    return row == column ? infinity<Real>() : sum * weight;
  }

  // The greatest score of a pair of this dissimilarity or less. Rounding two centres near p moves their distance r by
  // e <= 2^-52 |p|, and (r + e)² <= (1 + 2^-18) r² + 2^19 e². A margin's high(s) / s never rises, so the worst case is
  // a column whose h is zero. The last factor covers the roundings in `score`.
  __device__ Real score_limit(int row, double dissimilarity) const {
    double squared_norm = 0;
#pragma unroll 1
    for (int f = 0; f < pairs.x.features; ++f) squared_norm += pairs.x.value(row, f) * pairs.x.value(row, f);
    const double inverse_size = clusters.inverse_sizes[row];
    const double sum = dissimilarity * inverse_size * (0.5 + 0x1p-17) + 0x1p-84 * squared_norm;
    return rounded_up<Real>(Loop::margin(pairs, row).high(rounded_up<Real>(sum)) / inverse_size * (1 + 0x1p-18));
  }
};

template <class Loop> struct GuessNearest : Scoring<Loop> {
  using Real = typename Loop::Real;
  using State = TwoLeast<Real>;

  __device__ State start(int row) const { return State::none(row == 0 ? 1 : 0); }  // Any cluster but the row itself.

  __device__ bool add(State& state, int row, int column, Real sum) const {
    state.take(this->score(__ldg(this->clusters.inverse_sizes + row), row, column, sum), column);
    return false;
  }

  __device__ void merge(State& state, const State& other) const { state.take(other); }

  __device__ __forceinline__ void finish(const State& state, int row, int place) const {
    const CenterSearch& clusters = this->clusters;
    const double dissimilarity = clusters.centers.dissimilarity_between(row, state.label);
    clusters.nearest[row] = state.label;
    clusters.dissimilarities[row] = dissimilarity;
    const bool is_certain = state.second > this->score_limit(row, dissimilarity);
    if (!is_certain) clusters.doubtful[atomicAdd(clusters.n_doubtful, 1)] = row;
  }
};

template <class Loop> struct VerifyNearest : Scoring<Loop> {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true;
  struct State {
    double dissimilarity;
    Real limit;
    float inverse_size;
    int key;  // The row XOR its nearest, since the least of those wins a tie.
  };

  __device__ State start(int row) const {
    const CenterSearch& clusters = this->clusters;
    const double best = clusters.dissimilarities[row];
    return {best, this->score_limit(row, best), clusters.inverse_sizes[row], row ^ clusters.nearest[row]};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    const float greatest = this->clusters.node_inverse_sizes[2 * node.number + 1];
    return node.low <= state.limit * (state.inverse_size + greatest);
  }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    return !(this->score(state.inverse_size, row, column, sum) > state.limit);
  }

  __device__ void keep_nearer(State& state, double dissimilarity, int key) const {
    if (dissimilarity < state.dissimilarity || (dissimilarity == state.dissimilarity && key < state.key)) {
      state.dissimilarity = dissimilarity;
      state.key = key;
    }
  }

  __device__ void merge(State& state, const State& other) const { keep_nearer(state, other.dissimilarity, other.key); }

  __device__ void settle(State& state, int row, int column, double) const {
    if (row != column) keep_nearer(state, this->clusters.centers.dissimilarity_between(row, column), row ^ column);
    if constexpr (kTraverses<Loop>) state.limit = this->score_limit(row, state.dissimilarity);
  }

  __device__ void finish(const State& state, int row, int place) const {
    this->clusters.nearest[row] = row ^ state.key;
    this->clusters.dissimilarities[row] = state.dissimilarity;
  }
};

ROOMY_TILE_KERNEL guess_nearest(Pairs pairs, CenterSearch clusters) {
  reduce<Loop>(pairs, GuessNearest<Loop>{{{}, pairs, clusters}});
}

ROOMY_TILE_KERNEL verify_nearest(Pairs pairs, KDTree tree, CenterSearch clusters) {
  search<Loop>(pairs, tree, VerifyNearest<Loop>{{{}, pairs, clusters}});
}
