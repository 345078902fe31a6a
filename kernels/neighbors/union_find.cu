// Joins the rows within a bound of each other, in a union-find forest. A row that is not a member has parent −1.
//
// Races are harmless. A root is only ever hung under a lower one, by compare-and-swap, and any other write gives a row
// one of its ancestors for a parent. So two rows once seen in one tree stay so, a stale read costs only a needless
// check, and each tree ends up as one connected component with its first row at the root.
#include "neighbors/traversal.cuh"

__device__ inline int root_of(volatile int* parents, int row) {
  const int parent = parents[row];
  int root = parent;
  for (int above = parents[root]; above != root; root = above, above = parents[root]) {
    if (const int higher = parents[above]; higher != above) parents[root] = higher;
  }
  if (root != parent) parents[row] = root;
  return root;
}

__device__ inline int unite(int* parents, int a, int b) {
  while ((a = root_of(parents, a)) != (b = root_of(parents, b)))
    if (atomicCAS(parents + max(a, b), max(a, b), min(a, b)) == max(a, b)) break;
  return min(a, b);
}

// Mirrors `Stage` in neighbors.py. On the walk, a row meets the earlier blocks of `inner` rows within its own block of
// `outer`. Those were linked by the stage before, so most of their nodes have one root, and take one edge at most.
struct Stage {
  const int* roots;  // The least and the greatest root under each node, as the stage began.
  unsigned inner, outer;
};

template <class Loop> struct Link : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true, kPrunes = true;
  struct State {
    Real outside;
    int root;
  };
  const Pairs& pairs;
  double bound;
  Stage stage;
  int* parents;

  __device__ State start(int row) const {
    const int parent = parents[row];
    return {parent < 0 ? -infinity<Real>() : Loop::margin(pairs, row).high(rounded_up<Real>(bound)), parent};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    if (node.low > state.outside || node.begin >= (row & -stage.inner) || node.end <= (row & -stage.outer)) return false;
    const int least = stage.roots[2 * node.number], greatest = stage.roots[2 * node.number + 1];
    if (least != greatest) return least < greatest;
    state.root = root_of(parents, state.root);
    return root_of(parents, least) != state.root;
  }

  __device__ Real farthest(const State& state) const { return state.outside; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    if (sum > state.outside) return false;
    const int parent = parents[column];
    return parent >= 0 && parent != state.root;
  }

  __device__ void settle(State& state, int row, int column, double sum) const {
    if (sum <= bound) state.root = unite(parents, state.root, column);
  }
};

TILE_KERNEL link_within(Pairs pairs, Tree tree, double bound, Stage stage, int* parents) {
  search<Loop>(pairs, tree, Link<Loop>{{}, pairs, bound, stage, parents});
}

// Makes each member's parent its root.
KERNEL flatten(int n, volatile int* parents) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n || parents[row] < 0) return;
  int root = parents[row];
  while (parents[root] != root) root = parents[root];
  parents[row] = root;
}
