// Distances that are returned: the matrix, its condensed upper triangle, and chosen pairs.
#include "core/loops.cuh"

enum class Layout : int { kFull, kMirrored, kCondensed };  // A mirrored matrix is computed above the diagonal only.

// The host picks a direct loop whose estimates are good enough as they are. The filter's are from `trusted` up; the
// close pairs below that are settled, which also makes the distance of equal rows exactly zero.
template <class Loop> struct Store : Reduction {
  using Real = typename Loop::Real;
  static constexpr bool kDoubts = Loop::kFilters;
  struct State {
    void* out_row;  // Where column 0 would go.
    int from;       // The first column to store.
    Real trusted;
  };
  const Pairs& pairs;
  Layout layout;
  void* out;
  bool doubles;
  int mirror_pitch = layout == Layout::kMirrored ? pairs.y.count * (doubles ? 8 : 4) : 0;  // Bytes in a square's row.
  Finisher<Real, Loop::kFilters || !kIsDouble<Real>> finisher = {pairs.metric};

  __device__ State start(int row) const {
    const long long m = pairs.y.count;
    const bool condensed = layout == Layout::kCondensed;
    const long long base = condensed ? row * (2 * m - row - 1) / 2 - row - 1 : row * m;
    State state = {element<Real>(out, doubles, base), layout == Layout::kFull ? 0 : row + condensed, 0};
    if constexpr (Loop::kFilters) {  // A square root halves the relative error.
      const Real tolerance = Real(kIsDouble<Real> ? 0.95e-9 : 0.95e-4) * (pairs.metric.finish == Finish::kSqrt ? 2 : 1);
      state.trusted = Loop::margin(pairs, row).trusted_from(tolerance);
    }
    return state;
  }

  __device__ __forceinline__ bool add(State& state, int row, int column, Real sum) const {
    const bool wanted = column >= state.from;
    const bool trusted = !kDoubts || sum >= state.trusted;
    put(state, row, column, finisher(sum), wanted & trusted);
    return wanted & !trusted;
  }

  __device__ void settle(State& state, int row, int column, double sum) const {
    put(state, row, column, distance(sum, pairs.metric), true);
  }

  __device__ __forceinline__ void put(const State& state, int row, int column, Real value, bool wanted) const {
    write_real(element<Real>(state.out_row, doubles, column), doubles, value, wanted);
    char* out_column = static_cast<char*>(element<Real>(out, doubles, row));
    write_real(out_column + (long long)column * mirror_pitch, doubles, value, wanted & (mirror_pitch != 0));
  }
};

ROOMY_TILE_KERNEL store(Pairs pairs, Layout layout, void* out, bool doubles) {
  reduce<Loop>(pairs, Store<Loop>{{}, pairs, layout, out, doubles});
}

// One thread takes one pair, since the reference sum is sequential. Its loads use whole cache sectors.
KERNEL paired(RowsView x, RowsView y, const int* index, Metric metric, double* out) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row < x.count) out[row] = distance(reference_sum(x, row, y, index[row], metric), metric);
}
