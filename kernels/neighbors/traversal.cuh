// Packet traversal: a warp takes 32 rows through a k-d tree together, and opens a node if any of them needs it.
//
// Control flow is the same across the warp, so boxes and columns are broadcast, and the stack takes one register of
// each lane. The traversal runs the reductions of reduce.cuh, and asks one thing more of them:
//
//   bool enter(state, row, node)   tells whether the row needs the node opened; no estimate in it is below `node.low`
#pragma once
#include "core/loops.cuh"
#include "neighbors/kdtree.cuh"

// Rows and boxes are stored as `Real`. `Narrow` is the squared core on up to four features, which stay in registers.
template <class Real_, bool Narrow> struct Traversal {
  using Real = Real_;
  using Margin = DirectMargin<Real>;
  // Each step waits for a load that the last one chose, so speed comes from having many warps resident.
  static constexpr int kThreads = 128;
  static constexpr int kBlocks = !Narrow ? 4 : kIsDouble<Real> ? 6 : 8;
  static constexpr int kLanes = 1, kRows = kThreads;
  static constexpr int kAtOnce = kIsDouble<Real> ? 4 : 8;  // Columns whose sums a lane keeps in registers.
  __device__ static Margin margin(const Pairs& pairs, int row) { return pairs; }

  const Pairs& pairs;
  const KDTree& tree;
  int row;
  Quad<Real> query = read(pairs.x, row, 0);  // Its first four features.

  __device__ static Quad<Real> read(const RowsView& rows, int row, int f) {
    return rows.aligned ? rows.typed<Real, Real, true>().quad(row, f) : rows.typed<Real, Real, false>().quad(row, f);
  }

  __device__ static Quad<double> widened(const Quad<Real>& q) {
    return {{as_real<double>(q.at[0]), as_real<double>(q.at[1]), as_real<double>(q.at[2]), as_real<double>(q.at[3])}};
  }

  // Calls `use` with the function that adds a gap to a sum. Only the cores that have boxes have one.
  template <class Use> __device__ __forceinline__ void with_term(Use use) const {
    const Core core = pairs.metric.core;
    if (Narrow || core == Core::kSquared) use([](Real sum, Real gap) { return fma(gap, gap, sum); });
    else if (core == Core::kAbsolute) use([](Real sum, Real gap) { return sum + fabs(gap); });
    else if (core == Core::kLargest) use([](Real sum, Real gap) { return max(sum, fabs(gap)); });
    else if constexpr (kIsDouble<Real>) {
      use([&](Real sum, Real gap) {
        return sum + (core == Core::kPower ? power(fabs(gap), pairs.metric.p) : gap != 0);
      });
    }
  }

  // The sum to the nearest point of a node's box, or to the farthest.
  template <bool Farthest> __device__ __forceinline__ Real to_box(int node) const {
    if (!tree.boxes.data) return Farthest ? infinity<Real>() : 0;
    Real sum = 0;
    with_term([&](auto plus) {
#pragma unroll 1
      for (int f = 0; f < (Narrow ? 1 : pairs.x.features); f += 4) {
        const Quad<Real> a = f ? read(pairs.x, row, f) : query;
        const Quad<Real> low = read(tree.boxes, 2 * node, f);
        const Quad<Real> high = read(tree.boxes, 2 * node + 1, f);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Real below = low.at[i] - a.at[i];
          const Real above = a.at[i] - high.at[i];
          sum = plus(sum, Farthest ? min(below, above) : max(max(below, above), Real(0)));
        }
      }
    });
    return sum;
  }

  // Calls `use(column, estimate, get_reference)` for a leaf's columns, in the lanes that are `wanted`. The whole warp
  // must call this.
  template <class Use> __device__ __forceinline__ void each_column(int begin, int count, bool wanted, Use use) const {
    if constexpr (Narrow) {
      __shared__ Quad<Real> staged[kThreads];
      const Quad<Real>* leaf = staged + threadIdx.x / 32 * 32;
      __syncwarp();
      staged[threadIdx.x] = read(pairs.y, pairs.column(begin, threadIdx.x % 32), 0);
      __syncwarp();
#pragma unroll 2
      for (int c = 0; c < (wanted ? count : 0); ++c) {
        Real sum = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) sum = fma(query.at[i] - leaf[c].at[i], query.at[i] - leaf[c].at[i], sum);
        use(begin + c, sum, [&] { return plus_squares(0, widened(query), widened(leaf[c])); });
      }
    } else {
#pragma unroll 1
      for (int start = 0; start < (wanted ? count : 0); start += kAtOnce) {
        Real sums[kAtOnce] = {};
        if (tree.boxes.data) with_term([&](auto plus) { add_terms(begin + start, sums, plus); });
#pragma unroll 1
        for (int c = 0; c < min(kAtOnce, count - start); ++c) {
          const int column = begin + start + c;
          const auto get_reference = [&] { return reference_sum(pairs.x, row, pairs.y, column, pairs.metric); };
          use(column, tree.boxes.data ? pick(sums, c) : Real(get_reference()), get_reference);
        }
      }
    }
  }

  template <class Plus> __device__ __forceinline__ void add_terms(int begin, Real (&sums)[kAtOnce], Plus plus) const {
#pragma unroll 1
    for (int f = 0; f < pairs.x.features; f += 4) {
      const Quad<Real> a = read(pairs.x, row, f);
#pragma unroll
      for (int c = 0; c < kAtOnce; ++c) {
        const Quad<Real> b = read(pairs.y, pairs.column(begin, c), f);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[c] = plus(sums[c], a.at[i] - b.at[i]);
      }
    }
  }
};

template <class Loop> struct Node {
  const Loop& loop;
  int number;
  int begin, end;  // Its columns.
  typename Loop::Real low;

  __device__ typename Loop::Real high() const { return loop.template to_box<true>(number); }
};

template <class Loop, class R>
__device__ __forceinline__ void traverse(const Pairs& pairs, const KDTree& tree, unsigned position,
                                         const R& reduction) {
  using Real = typename Loop::Real;
  const Loop loop{pairs, tree, pairs.row(position)};
  const int row = loop.row;
  const int lane = threadIdx.x % 32;
  auto state = reduction.start(row);

  int node = 1;
  Real low = 0;
  bool wanted = position < pairs.end();  // Whether this lane's row needs the node.
  int height = 0;
  int stacked_node = 0;         // Lane h holds the stack's node at height h.
  unsigned stacked_wanted = 0;  // A bit for each height, set if this lane's row opened that node's parent.
  while (true) {
    const int levels_below = tree.depth - depth_of(node);
    const unsigned size = unsigned(kLeafSize) << levels_below;
    const unsigned begin = (node - (1 << depth_of(node))) * size;
    const int end = min(begin + size, unsigned(pairs.y.count));
    wanted = wanted && begin < end && reduction.enter(state, row, Node<Loop>{loop, node, int(begin), end, low});
    const unsigned wanting = __ballot_sync(kWholeWarp, wanted);

    if (wanting && levels_below) {  // Descend to the child that is nearer for most of the lanes.
      const Real left = loop.template to_box<false>(2 * node);
      const Real right = loop.template to_box<false>(2 * node + 1);
      const bool right_first = 2 * __popc(__ballot_sync(kWholeWarp, wanted && right < left)) > __popc(wanting);
      node = 2 * node + right_first;
      low = right_first ? right : left;
      if (lane == height) stacked_node = node ^ 1;
      stacked_wanted = (stacked_wanted << 1) | wanted;
      ++height;
      continue;
    }
    if (wanting) {
      loop.each_column(begin, end - begin, wanted, [&](int column, Real estimate, auto get_reference) {
        if (reduction.add(state, row, column, estimate)) reduction.settle(state, row, column, get_reference());
      });
    }

    if (height == 0) break;
    --height;
    node = __shfl_sync(kWholeWarp, stacked_node, height);
    low = loop.template to_box<false>(node);
    wanted = stacked_wanted & 1;
    stacked_wanted >>= 1;
  }
  if (position < pairs.end()) reduction.finish(state, row, threadIdx.x);
}

template <class Loop> constexpr bool kTraverses = false;
template <class Real, bool Narrow> constexpr bool kTraverses<Traversal<Real, Narrow>> = true;

// Runs a reduction on the tree or, for any other loop, over all the tiles.
template <class Loop, class R>
__device__ __forceinline__ void search(const Pairs& pairs, const KDTree& tree, const R& reduction) {
  if constexpr (kTraverses<Loop>) {
    for_each_tile<Loop>(pairs, [&](unsigned first) { traverse<Loop>(pairs, tree, first + threadIdx.x, reduction); });
  } else {
    reduce<Loop>(pairs, reduction);
  }
}
