// Clusters whose costs are stored in a square matrix, and updated by Lance and Williams's formulas.
#include "linkage/generic_linkage.cuh"

// Mirrors `Table` in stored.py. A cluster stays in its row of the matrix, whose entries move left as others go.
struct Table {
  double* matrix;
  const long long* starts;  // Of each cluster's row.
  const double* sizes;
  Method method;

  // The cost between a cluster of this size and a union, given those to its parts.
  __device__ double updated(const Merge& merge, double kept, double gone, double size) const {
    if (method == Method::kComplete) return max(kept, gone);
    if (method == Method::kWard)
      return kept + (merge.theirs * (gone - kept) + size * (gone - merge.cost)) / (merge.ours + merge.theirs + size);
    const double share = merge.share(method), pull = method > Method::kWard ? share * (1 - share) * merge.cost : 0;
    return kept - pull + share * (gone - kept);  // In this form, the mean of equal costs is exact.
  }

  __device__ int lanes() const { return 1; }
  __device__ void begin(const Turn&) const {}

  // Only the thread that has j touches the two entries of the pair.
  __device__ double cost(const Turn& turn, long long j, bool wanted) const {
    if (!wanted) return 0;
    double& entry = matrix[starts[turn.kept] + j];
    if (turn.kept != turn.gone)
      matrix[starts[j] + turn.kept] = entry = updated(turn.merge, entry, matrix[starts[turn.gone] + j], sizes[j]);
    return entry;
  }
};

KERNEL __launch_bounds__(1024) run_stored(Table table, Run run, int turns) { take_turns(table, run, turns); }

// One block takes a surviving row. It merges the row and then the columns with their `partners` (−1 for none), drops
// the columns that are gone, and finds the nearest. Null `survivors` means all, and leaves the matrix as it is.
//
// The row is rewritten in place: a partner has the higher number, so entry k depends only on entries from k on. The
// other row that a block reads is one that is gone, which no block writes.
KERNEL close_up(Table table, const int* survivors, const int* partners, const double* pair_costs, int* nearest,
                double* costs) {
  const int left = gridDim.x, i = survivors ? survivors[blockIdx.x] : blockIdx.x, gone = partners[i];
  double* ours = table.matrix + table.starts[i];
  const double* theirs = table.matrix + table.starts[gone < 0 ? i : gone];
  const Merge merge = {pair_costs[i], table.sizes[i], gone < 0 ? 0 : table.sizes[gone]};
  const auto to = [&](int j) { return gone < 0 ? ours[j] : table.updated(merge, ours[j], theirs[j], table.sizes[j]); };

  Least best = Least::none();
  for (int first = 0; first < left; first += blockDim.x) {
    const int k = first + threadIdx.x;
    double cost = 0;
    if (k < left && k != blockIdx.x) {
      const int j = survivors ? survivors[k] : k, other = partners[j];
      cost = to(j);
      if (other >= 0)
        cost = table.updated({pair_costs[j], table.sizes[j], table.sizes[other]}, cost, to(other), merge.ours + merge.theirs);
      best.take({cost, k ^ blockIdx.x});
    }
    if (!survivors) continue;
    __syncthreads();
    if (k < left) ours[k] = cost;
  }
  best = block_least(best);
  if (threadIdx.x == 0) nearest[blockIdx.x] = best.key ^ blockIdx.x, costs[blockIdx.x] = best.value;
}
