// Each query's nearest candidate in another component, by mutual reachability.
//
// Blocks share the components' bounds, which only fall, by atomics. So a query whose least weight is at most its
// component's final bound has never skipped a better candidate, and its answer does not depend on the timing.
#include "neighbors/traversal.cuh"
#include "neighbors/nearest_component.cuh"

constexpr int kLastInTieOrder = 0x7fffffff;

template <class Loop> struct NearestOther : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true, kPrunes = true;
  struct State {
    double weight;  // That of `nearest` or, while that is −1, a bound that the component has reached.
    Real ceiling;   // The greatest estimate that can still matter.
    int nearest;
    int component;
    unsigned tie;  // The tie order to beat, once the query is down to its own core distance, and can only be tied.
  };
  const Pairs& pairs;
  const QueryArrays& queries;
  const CandidateArrays& candidates;
  const CandidateArrays& nodes;  // The least and the greatest under each node.

  __device__ Real ceiling(int row, double weight) const {
    return Loop::margin(pairs, row).high(rounded_up<Real>(weight));
  }

  __device__ State start(int row) const {
    const int component = queries.components[row];
    const double bound = queries.bound(component);
    return {bound, ceiling(row, bound), -1, component, kLastInTieOrder};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    const int least = 2 * node.number, greatest = least + 1;
    if (node.low > state.ceiling || nodes.tie_order[least] >= state.tie) return false;
    if (nodes.components && nodes.components[least] == state.component && nodes.components[greatest] == state.component)
      return false;
    return !nodes.core_distances || nodes.core_distances[least] <= state.weight;
  }

  __device__ Real farthest(const State& state) const { return state.ceiling; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    if (sum > state.ceiling) return false;
    if (candidates.components && candidates.components[column] == state.component) return false;
    if (unsigned(candidates.tie_order[column]) >= state.tie) return false;  // Unsigned, a negative one always loses.
    return !candidates.core_distances || candidates.core_distances[column] <= state.weight;
  }

  __device__ bool beats(double weight, int column, const State& state) const {
    if (weight != state.weight) return weight < state.weight;
    return column >= 0 && (state.nearest < 0 || candidates.tie_order[column] < candidates.tie_order[state.nearest]);
  }

  __device__ void settle(State& state, int row, int column, double sum) const {
    const double core_distance = queries.core_distances[row];
    const double weight = max(max(sum, core_distance), candidates.core_distance(column));
    if (!beats(weight, column, state)) return;
    state.weight = queries.lower_bound_to(state.component, weight);
    state.ceiling = ceiling(row, state.weight);
    const bool leads_component = state.weight == weight;
    state.nearest = leads_component ? column : -1;
    state.tie = leads_component && weight == core_distance ? candidates.tie_order[column] : kLastInTieOrder;
  }

  __device__ void merge(State& state, const State& other) const {
    if (beats(other.weight, other.nearest, state)) state = other;
  }

  __device__ void finish(const State& state, int row, int place) const {
    queries.nearest[row] = state.nearest;
    queries.weights[row] = state.weight;
  }
};

TILE_KERNEL nearest_other_component(Pairs pairs, KDTree tree, QueryArrays queries, CandidateArrays candidates,
                                    CandidateArrays nodes) {
  search<Loop>(pairs, tree, NearestOther<Loop>{{}, pairs, queries, candidates, nodes});
}
