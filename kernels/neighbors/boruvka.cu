// The cache of Borůvka's step, which boruvka.py describes. The queries are the candidates, with a thread to each.
#include "core/rows.cuh"
#include "neighbors/nearest_component.cuh"

// Replaces each nearest that has joined its row's component from the row's kNN list. Every edge seen lowers a bound.
KERNEL update_cache(int n, int k, const int* neighbors, const double* sums, CandidateArrays candidates,
                    QueryArrays queries) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  const int component = queries.components[row];
  if (const int cached = queries.nearest[row]; cached >= 0 && candidates.components[cached] != component) {
    queries.lower_bound_to(component, queries.weights[row]);
    return;
  }

  queries.nearest[row] = -1;
  const double core_distance = candidates.core_distance(row);
  const double least_unlisted = k < n ? max(sums[row * k + k - 1], core_distance) : infinity<double>();
  if (queries.weights[row] > least_unlisted) return;  // An earlier search had to go beyond the list.

  int best = -1;
  double best_weight = infinity<double>();
  for (long long at = row * k; at < row * k + k; ++at) {
    const int other = neighbors[at];
    if (candidates.components[other] == component) continue;
    const double weight = max(max(sums[at], core_distance), candidates.core_distance(other));
    if (weight < best_weight || (weight == best_weight && candidates.tie_order[other] < candidates.tie_order[best])) {
      best = other;
      best_weight = weight;
    }
  }
  queries.lower_bound_to(component, best_weight);
  queries.nearest[row] = best_weight <= least_unlisted ? best : -1;
  queries.weights[row] = min(best_weight, least_unlisted);
}
