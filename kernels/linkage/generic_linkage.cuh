// A run of merges, as the backend protocol describes it, with no word to the host between them.
//
// In a *turn*, the grid finds one cluster's cheapest older partner, and the least bound among the other clusters. The
// last block to finish then chooses the next turn: a merge if the least bound of all is still a true cost, and
// otherwise another look. That block alone writes what the others read, and only after they have all arrived.
//
// One launch takes many turns. Each turn is cut into as many shares as there are blocks, and a block draws a ticket
// for its next share. It waits only for earlier tickets, which running blocks hold, so this cannot deadlock however
// few blocks are resident.
//
// The clusters offer:
//   lanes()                 how many neighbouring lanes share the work on a cluster
//   cost(turn, j, wanted)   the cost between the turn's cluster and j; the whole warp calls it
//   begin(turn)             what must precede a merge's turn; the whole block calls it
#pragma once
#include "core/minimum.cuh"

enum class Method : int { kSingle, kComplete, kAverage, kWeighted, kWard, kCentroid, kMedian };  // As in the protocol.

struct Merge {
  double cost, ours, theirs;  // The sizes of the cluster that is kept and of the one that goes.

  __device__ double share(Method method) const {
    return method == Method::kWeighted || method == Method::kMedian ? 0.5 : theirs / (ours + theirs);
  }
};

// All zeros is a valid start.
struct Turn {
  Merge merge;
  int kept, gone;  // Equal in a turn that only looks.
  int done;        // Merges whose turn is over.
};

// All zeros at each launch. The one that blocks spin on has a cache line to itself.
struct Counters {
  unsigned tickets, arrivals, padding[30];
  unsigned turns_over;
};

// Mirrors `Run` in runs.py.
struct Run {
  int* nearest;
  double* bounds;
  int* born;  // The m first clusters at 0 to m − 1, and the union from merge t at m + t.
  int* seen;  // When the partner in `nearest` was born, to tell whether it has changed since.
  double* sizes;
  int *kept, *gone;
  double* costs;
  Least* by_block;  // Two for each.
  Turn* turn;
  Counters* counters;
  int m, n_merges;
};

constexpr int kGone = 0x7fffffff;

__device__ inline void choose_turn(const Run& run, Least partner, Least other) {
  Turn turn = *run.turn;
  const int looked = turn.kept, found = partner.key == kGone ? looked : partner.key;
  run.nearest[looked] = found, run.bounds[looked] = partner.value, run.seen[looked] = run.born[found];
  turn.done += turn.kept != turn.gone;
  // On a tie the cluster goes again, so that it merges before its new partner can change.
  const int i = partner.value <= other.value ? looked : other.key, j = run.nearest[i];
  turn.kept = turn.gone = i;
  if (turn.done < run.n_merges && j != i && run.born[j] == run.seen[i]) {
    turn.gone = j, turn.merge = {run.bounds[i], run.sizes[i], run.sizes[j]};
    run.kept[turn.done] = i, run.gone[turn.done] = j, run.costs[turn.done] = run.bounds[i];
    run.born[i] = run.m + turn.done, run.born[j] = kGone, run.sizes[i] += run.sizes[j];
  }
  *run.turn = turn;
}

// Returns the block's next ticket, once that ticket's turn has come or the last of `turns` is past.
__device__ inline unsigned next_ticket(const Run& run, unsigned turns) {
  __shared__ unsigned ticket;
  __syncthreads();
  if (threadIdx.x == 0) {
    ticket = atomicAdd(&run.counters->tickets, 1u);
    const unsigned number = ticket / gridDim.x;
    while (number < turns && *static_cast<volatile unsigned*>(&run.counters->turns_over) < number) {}
    __threadfence();
  }
  __syncthreads();
  return ticket;
}

// Hands in a share's results. The last block to do so gets true, and the results of all the shares.
__device__ inline bool arrive(const Run& run, unsigned share, Least& partner, Least& other) {
  bool last = false;
  if (threadIdx.x == 0) {
    run.by_block[2 * share] = partner, run.by_block[2 * share + 1] = other;
    __threadfence();
    last = (atomicAdd(&run.counters->arrivals, 1u) + 1) % gridDim.x == 0;
    if (last) __threadfence();
  }
  if (!__syncthreads_or(last)) return false;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += blockDim.x)
    partner.take(run.by_block[2 * block]), other.take(run.by_block[2 * block + 1]);
  partner = block_least(partner), other = block_least(other);
  return true;
}

template <class Clusters> __device__ __forceinline__ void take_turns(const Clusters& clusters, const Run& run, int turns) {
  const int per_block = blockDim.x / clusters.lanes();
  const bool alone = gridDim.x == 1;
  for (unsigned count = 0;; ++count) {
    const unsigned ticket = alone ? count : next_ticket(run, turns);
    const unsigned number = ticket / gridDim.x, share = ticket % gridDim.x;
    if (number >= turns) return;
    const Turn turn = *run.turn;
    if (turn.done == run.n_merges) return;

    const int mine = run.born[turn.kept];
    Least partner = Least::none(), other = Least::none();
    for (long long first = (long long)share * per_block; first < run.m; first += gridDim.x * per_block) {
      const long long j = first + threadIdx.x / clusters.lanes();
      const int born = j < run.m ? run.born[j] : kGone;
      const double cost = clusters.cost(turn, j, born < mine);  // A union is the youngest, so it meets all the others.
      if (born < mine) partner.take({cost, j});
      if (born != kGone && born != mine) other.take({run.bounds[j], j});
    }
    partner = block_least(partner), other = block_least(other);
    if (!alone && !arrive(run, share, partner, other)) continue;

    if (threadIdx.x == 0) choose_turn(run, partner, other);
    __syncthreads();
    if (run.turn->kept != run.turn->gone) clusters.begin(*run.turn);
    __syncthreads();
    if (!alone && threadIdx.x == 0) {
      __threadfence();
      atomicExch(&run.counters->turns_over, run.turn->done == run.n_merges ? turns : number + 1);
    }
  }
}
