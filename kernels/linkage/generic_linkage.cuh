// Müllner's generic algorithm (2011): merge the closest pair again and again, with no word to the host between merges.
// The CPU's generic_linkage.py explains the bounds and the node ids.
//
// In a *step*, the grid finds one cluster's nearest among the older ones, and the least bound among the other clusters.
// The last block to finish then chooses the next step: a merge if the least bound of all is still a true
// dissimilarity, and otherwise another search. That block alone writes what the others read, and only after they have
// all arrived.
//
// One launch takes many steps. Each step is cut into as many parts as there are blocks, and a block draws a ticket
// for its next part. It waits only for earlier tickets, which running blocks hold, so this cannot deadlock however
// few blocks are resident.
//
// The clusters offer:
//   lanes()                         how many neighbouring lanes share the work on a cluster
//   dissimilarity(step, j, wanted)  between the step's cluster and j; the whole warp calls it
//   begin_merge(step)               what must precede a step that merges; the whole block calls it
#pragma once
#include "core/minimum.cuh"

enum class Method : int { kSingle, kComplete, kAverage, kWeighted, kWard, kCentroid, kMedian };  // As in the protocol.

struct Merge {
  double dissimilarity;
  double kept_size, gone_size;

  // The weight of the cluster that goes.
  __device__ double share(Method method) const {
    return method == Method::kWeighted || method == Method::kMedian ? 0.5 : gone_size / (kept_size + gone_size);
  }
};

// All zeros is a valid start.
struct LinkageStep {
  Merge merge;
  int kept, gone;  // Equal in a step that only searches.
  int n_merged;    // Merges whose step is over.

  __device__ bool merges() const { return kept != gone; }
};

// All zeros at each launch.
struct Tickets {
  unsigned drawn;
  unsigned arrived;
  unsigned padding[30];  // Blocks spin on the next word, so it has a cache line to itself.
  unsigned steps_over;
};

// Mirrors `GenericLinkage` in generic_linkage.py.
struct GenericLinkage {
  int* nearest;
  double* bounds;
  int* node_ids;
  int* nearest_ids;  // The node id that `nearest` had when it was found, to tell whether it has merged since.
  double* sizes;
  int *kept, *gone;  // The merges made, with the next field.
  double* dissimilarities;
  Least* by_part;  // Each part's nearest cluster and least bound.
  LinkageStep* step;
  Tickets* tickets;
  int m, n_merges;
};

constexpr int kGone = 0x7fffffff;  // The node id of a cluster that is gone, and the key of `Least::none()`.

// Records what the last step found, and writes the next one. One thread calls this.
__device__ inline void choose_step(const GenericLinkage& linkage, Least nearest, Least least_bound) {
  LinkageStep step = *linkage.step;
  const int searcher = step.kept;
  const int found = nearest.key == kGone ? searcher : nearest.key;
  linkage.nearest[searcher] = found;
  linkage.nearest_ids[searcher] = linkage.node_ids[found];
  linkage.bounds[searcher] = nearest.value;
  step.n_merged += step.merges();

  // On a tie the same cluster goes again, so that it merges before its new nearest can.
  const int i = nearest.value <= least_bound.value ? searcher : least_bound.key;
  const int j = linkage.nearest[i];
  const int t = step.n_merged;
  step.kept = step.gone = i;
  if (t < linkage.n_merges && j != i && linkage.node_ids[j] == linkage.nearest_ids[i]) {
    step.gone = j;
    step.merge = {linkage.bounds[i], linkage.sizes[i], linkage.sizes[j]};
    linkage.kept[t] = i;
    linkage.gone[t] = j;
    linkage.dissimilarities[t] = linkage.bounds[i];
    linkage.node_ids[i] = linkage.m + t;
    linkage.node_ids[j] = kGone;
    linkage.sizes[i] += linkage.sizes[j];
  }
  *linkage.step = step;
}

// Returns the block's next ticket, once that ticket's step has come or the last of `n_steps` is past.
__device__ inline unsigned next_ticket(Tickets* tickets, unsigned n_steps) {
  __shared__ unsigned ticket;
  __syncthreads();
  if (threadIdx.x == 0) {
    ticket = atomicAdd(&tickets->drawn, 1u);
    const unsigned step_number = ticket / gridDim.x;
    while (step_number < n_steps && *static_cast<volatile unsigned*>(&tickets->steps_over) < step_number) {}
    __threadfence();
  }
  __syncthreads();
  return ticket;
}

// Hands in a part's results. The last block to do so gets true, and the results of all the parts.
__device__ inline bool arrive(const GenericLinkage& linkage, unsigned part, Least& nearest, Least& least_bound) {
  bool is_last = false;
  if (threadIdx.x == 0) {
    linkage.by_part[2 * part] = nearest;
    linkage.by_part[2 * part + 1] = least_bound;
    __threadfence();
    is_last = (atomicAdd(&linkage.tickets->arrived, 1u) + 1) % gridDim.x == 0;
    if (is_last) __threadfence();
  }
  if (!__syncthreads_or(is_last)) return false;
  for (unsigned other = threadIdx.x; other < gridDim.x; other += blockDim.x) {
    nearest.take(linkage.by_part[2 * other]);
    least_bound.take(linkage.by_part[2 * other + 1]);
  }
  nearest = block_least(nearest);
  least_bound = block_least(least_bound);
  return true;
}

template <class Clusters>
__device__ __forceinline__ void generic_linkage(const Clusters& clusters, const GenericLinkage& linkage, int n_steps) {
  const int per_block = blockDim.x / clusters.lanes();
  const bool alone = gridDim.x == 1;
  for (unsigned count = 0;; ++count) {
    const unsigned ticket = alone ? count : next_ticket(linkage.tickets, n_steps);
    const unsigned step_number = ticket / gridDim.x;
    const unsigned part = ticket % gridDim.x;
    if (step_number >= n_steps) return;
    const LinkageStep step = *linkage.step;
    if (step.n_merged == linkage.n_merges) return;

    const int own_id = linkage.node_ids[step.kept];
    Least nearest = Least::none();
    Least least_bound = Least::none();
    for (long long first = (long long)part * per_block; first < linkage.m; first += gridDim.x * per_block) {
      const long long j = first + threadIdx.x / clusters.lanes();
      const int id = j < linkage.m ? linkage.node_ids[j] : kGone;
      const bool is_older = id < own_id;  // A new union is the youngest, so it reaches all the others.
      const double dissimilarity = clusters.dissimilarity(step, j, is_older);
      if (is_older) nearest.take({dissimilarity, j});
      if (id != kGone && id != own_id) least_bound.take({linkage.bounds[j], j});
    }
    nearest = block_least(nearest);
    least_bound = block_least(least_bound);
    if (!alone && !arrive(linkage, part, nearest, least_bound)) continue;

    if (threadIdx.x == 0) choose_step(linkage, nearest, least_bound);
    __syncthreads();
    if (linkage.step->merges()) clusters.begin_merge(*linkage.step);
    __syncthreads();
    if (!alone && threadIdx.x == 0) {
      __threadfence();
      const bool finished = linkage.step->n_merged == linkage.n_merges;
      atomicExch(&linkage.tickets->steps_over, finished ? n_steps : step_number + 1);
    }
  }
}
