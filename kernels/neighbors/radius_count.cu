// Counts, or weighs, the columns within a bound of each row.
// Only pairs too near the bound to call take the reference sum.
#include "neighbors/traversal.cuh"

template <class Loop> struct RadiusCount : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = true, kPrunes = true;
  struct State {
    Real inside, outside;  // An estimate up to `inside` counts for certain; one past `outside` cannot.
    long long count;
  };
  const Pairs& pairs;
  double bound;
  const long long* prefix_weights;  // The weight of the columns before each, or null if each weighs 1.
  long long enough;
  long long* counts;

  __device__ long long weight(int begin, int end) const {
    return prefix_weights ? prefix_weights[end] - prefix_weights[begin] : end - begin;
  }

  __device__ State start(int row) const {
    const auto margin = Loop::margin(pairs, row);
    const double finite = min(bound, 0x1p1023);  // So that an infinite estimate is never sure to count.
    return {margin.low(rounded_down<Real>(finite)), margin.high(rounded_up<Real>(bound)), 0};
  }

  __device__ bool enter(State& state, int row, const Node<Loop>& node) const {
    if (state.count >= enough || node.low > state.outside) return false;
    if (node.high() > state.inside) return true;
    state.count += weight(node.begin, node.end);  // The whole node is inside.
    return false;
  }

  __device__ Real farthest(const State& state) const { return state.outside; }

  __device__ bool add(State& state, int row, int column, Real sum) const {
    const bool inside = sum <= state.inside;
    if (inside) state.count += weight(column, column + 1);
    return !inside & (sum <= state.outside);
  }

  __device__ void settle(State& state, int row, int column, double sum) const {
    if (sum <= bound) state.count += weight(column, column + 1);
  }

  __device__ void merge(State& state, const State& other) const { state.count += other.count; }
  __device__ void finish(const State& state, int row, int place) const { counts[row] = state.count; }
};

TILE_KERNEL count_within(Pairs pairs, KDTree tree, double bound, const long long* prefix_weights, long long enough,
                         long long* counts) {
  search<Loop>(pairs, tree, RadiusCount<Loop>{{}, pairs, bound, prefix_weights, enough, counts});
}
