// Clusters whose dissimilarities are stored in a square matrix, and updated by the Lance–Williams formulas (1967).
#include "linkage/generic_linkage.cuh"

// Mirrors `ClusterMatrix` in lance_williams.py. A cluster stays in its row, whose entries move left as others go.
struct ClusterMatrix {
  double* values;
  const long long* starts;  // Of each cluster's row.
  const double* sizes;
  Method method;

  // The dissimilarity between a cluster of this size and a union, given those to its parts.
  __device__ double lance_williams(const Merge& merge, double to_kept, double to_gone, double size) const {
    if (method == Method::kComplete) return max(to_kept, to_gone);
    if (method == Method::kWard) {
      const double total_size = merge.kept_size + merge.gone_size + size;
      return to_kept + (merge.gone_size * (to_gone - to_kept) + size * (to_gone - merge.dissimilarity)) / total_size;
    }
    const double share = merge.share(method);
    const double pair_term = method > Method::kWard ? share * (1 - share) * merge.dissimilarity : 0;
    return to_kept - pair_term + share * (to_gone - to_kept);  // In this form, the mean of equal values is exact.
  }

  __device__ int lanes() const { return 1; }
  __device__ void begin_merge(const LinkageStep&) const {}

  // A step that merges also writes the union's row and column. Only the thread that has j touches its two entries.
  __device__ double dissimilarity(const LinkageStep& step, long long j, bool wanted) const {
    if (!wanted) return 0;
    double value = values[starts[step.kept] + j];
    if (step.merges()) {
      value = lance_williams(step.merge, value, values[starts[step.gone] + j], sizes[j]);
      values[starts[step.kept] + j] = value;
      values[starts[j] + step.kept] = value;
    }
    return value;
  }
};

KERNEL __launch_bounds__(1024) merge_closest_in_matrix(ClusterMatrix matrix, GenericLinkage linkage, int n_steps) {
  generic_linkage(matrix, linkage, n_steps);
}

// One block takes a surviving row. It merges the row and then the columns with their `partners` (−1 for none), drops
// the columns that are gone, and finds the nearest. Null `survivors` means all, and leaves the matrix as it is.
//
// The row is rewritten in place: a partner has the higher number, so entry k depends only on entries from k on. The
// other row that a block reads is one that is gone, which no block writes.
KERNEL compact_matrix(ClusterMatrix matrix, const int* survivors, const int* partners, const double* to_partners,
                      int* nearest, double* dissimilarities) {
  const int n_left = gridDim.x;
  const int i = survivors ? survivors[blockIdx.x] : blockIdx.x;
  const int gone = partners[i];
  double* row = matrix.values + matrix.starts[i];
  const double* gone_row = matrix.values + matrix.starts[gone < 0 ? i : gone];
  const Merge row_merge = {to_partners[i], matrix.sizes[i], gone < 0 ? 0 : matrix.sizes[gone]};
  const double size = row_merge.kept_size + row_merge.gone_size;
  const auto merged_row = [&](int j) {
    return gone < 0 ? row[j] : matrix.lance_williams(row_merge, row[j], gone_row[j], matrix.sizes[j]);
  };

  Least best = Least::none();  // Its key is the row XOR the column, since the least of those wins a tie.
  for (int first = 0; first < n_left; first += blockDim.x) {
    const int k = first + threadIdx.x;
    double value = 0;
    if (k < n_left && k != blockIdx.x) {
      const int j = survivors ? survivors[k] : k;
      const int partner = partners[j];
      value = merged_row(j);
      if (partner >= 0) {
        const Merge column_merge = {to_partners[j], matrix.sizes[j], matrix.sizes[partner]};
        value = matrix.lance_williams(column_merge, value, merged_row(partner), size);
      }
      best.take({value, k ^ blockIdx.x});
    }
    if (!survivors) continue;
    __syncthreads();
    if (k < n_left) row[k] = value;
  }
  best = block_least(best);
  if (threadIdx.x == 0) {
    nearest[blockIdx.x] = best.key ^ blockIdx.x;
    dissimilarities[blockIdx.x] = best.value;
  }
}
