// Each row's closest target in another group, as the neighbors protocol defines it.
//
// Blocks share the groups' limits, which only fall, by atomics. A row whose least weight is at most its group's final
// limit has therefore ruled out no rival, and its answer does not depend on the timing.
#include "neighbors/traversal.cuh"

// These mirror the structs in neighbors.py. Groups and floors of the targets may be null.
struct Candidates {
  const int* ranks;
  const int* groups;
  const double* floors;
};

struct Answers {
  int* found;
  double* weights;
  double* limits;
};

constexpr int kLastRank = 0x7fffffff;

// Returns the limit, now at most `weight`. Weights are ordered as their bits are, and lie above any negative limit.
__device__ inline double lower(double* limit, double weight) {
  if (const double seen = *static_cast<volatile double*>(limit); seen <= weight) return seen;
  return min(weight, __longlong_as_double(atomicMin(reinterpret_cast<long long*>(limit), __double_as_longlong(weight))));
}

template <class Loop> struct Closest : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true, kPrunes = true;
  struct State {
    double weight;  // The column's, or with none, a limit that the group has reached.
    Real cutoff;
    int column, group;
    unsigned rank;  // The one to beat, once the weight is down to the row's own floor.
  };
  const Pairs& pairs;
  const Candidates &targets, &nodes, &seekers;  // `nodes` holds the least and the greatest under each node.
  const Answers& answers;

  __device__ Real cutoff(int row, double weight) const { return Loop::margin(pairs, row).high(rounded_up<Real>(weight)); }

  __device__ State start(int row) const {
    const double limit = *static_cast<volatile double*>(answers.limits + seekers.groups[row]);
    return {limit, cutoff(row, limit), -1, seekers.groups[row], kLastRank};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    const int at = 2 * node.number;
    if (node.low > state.cutoff || nodes.ranks[at] >= state.rank) return false;
    if (nodes.groups && nodes.groups[at] == state.group && nodes.groups[at + 1] == state.group) return false;
    return !nodes.floors || nodes.floors[at] <= state.weight;
  }

  __device__ Real farthest(const State& state) const { return state.cutoff; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    if (sum > state.cutoff || (targets.groups && targets.groups[column] == state.group)) return false;
    return unsigned(targets.ranks[column]) < state.rank && (!targets.floors || targets.floors[column] <= state.weight);
  }

  __device__ bool beats(double weight, int column, const State& state) const {
    if (weight != state.weight) return weight < state.weight;
    return column >= 0 && (state.column < 0 || targets.ranks[column] < targets.ranks[state.column]);
  }

  __device__ void settle(State& state, int row, int column, double sum) const {
    const double floor = seekers.floors[row], weight = max(max(sum, floor), targets.floors ? targets.floors[column] : 0.0);
    if (!beats(weight, column, state)) return;
    state.weight = lower(answers.limits + state.group, weight), state.cutoff = cutoff(row, state.weight);
    state.column = state.weight == weight ? column : -1;
    state.rank = state.weight == weight && weight == floor ? targets.ranks[column] : kLastRank;
  }

  __device__ void merge(State& state, const State& other) const {
    if (beats(other.weight, other.column, state)) state = other;
  }

  __device__ void finish(const State& state, int row, int place) const {
    answers.found[row] = state.column, answers.weights[row] = state.weight;
  }
};

TILE_KERNEL closest(Pairs pairs, Tree tree, Candidates targets, Candidates nodes, Candidates seekers, Answers answers) {
  search<Loop>(pairs, tree, Closest<Loop>{{}, pairs, targets, nodes, seekers, answers});
}

// `Index.recall`, with a thread to a row.
KERNEL recall(int n, int k, const int* listed, const double* sums, Candidates targets, Answers answers) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  const int group = targets.groups[row];
  int target = answers.found[row];
  if (target >= 0 && targets.groups[target] != group) return void(lower(answers.limits + group, answers.weights[row]));
  answers.found[row] = target = -1;
  const double floor = targets.floors ? targets.floors[row] : 0.0;
  const double reach = k < n ? max(sums[row * k + k - 1], floor) : infinity<double>();
  if (answers.weights[row] > reach) return;  // The list has failed before.
  double best = infinity<double>();
  for (long long at = row * k; at < row * k + k; ++at) {
    const int other = listed[at];
    if (targets.groups[other] == group) continue;
    const double weight = max(max(sums[at], floor), targets.floors ? targets.floors[other] : 0.0);
    if (weight < best || (weight == best && targets.ranks[other] < targets.ranks[target])) target = other, best = weight;
  }
  lower(answers.limits + group, best);
  answers.found[row] = best <= reach ? target : -1, answers.weights[row] = min(best, reach);
}
