// Sparse rows against dense centres. A group of lanes takes a row; the centres are transposed, so the lanes' reads
// for one stored value are neighbours. The arithmetic is float64: a row does one multiply-add for each value that it
// fetches, so memory sets the pace.
#include "centroids/fixed_sums.cuh"
#include "core/warp.cuh"

constexpr int kUnsure = -1, kRun = 512;

// Mirrors `Stored` in sparse.py.
struct Stored {
  const long long *starts, *ends;
  const int* columns;
  const void* values;
  int bytes;  // Of one value.
  int count, width;

  __device__ double value(long long at) const {
    if (bytes == 4) return as_real<double>(static_cast<const float*>(values)[at]);
    return static_cast<const double*>(values)[at];
  }

  // The protocol's bound on the error of an expanded square.
  __device__ double error(int row, double squares) const {
    return (ends[row] - starts[row] + kRun + width / kRun + 16) * 0x1p-52 * squares + 1e-300;
  }

  __device__ double if_sure(int row, double squares, double dot) const {
    const double estimate = squares - 2 * dot;
    return error(row, squares) < 1e-9 * estimate ? estimate : kUnsure;
  }

  // Returns the row's dot product with column j of `by_feature`, and adds its own square to `squares`.
  __device__ double dot(int row, const Rows& by_feature, int j, double& squares) const {
    double total = 0, own = 0;
#pragma unroll 4
    for (long long at = starts[row]; at < ends[row]; ++at)
      total += value(at) * by_feature.value(columns[at], j), own += value(at) * value(at);
    squares += own;
    return total;
  }
};

__device__ inline long long thread_number() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

// A block of `kRun` threads to a centre.
KERNEL __launch_bounds__(kRun) squared_norms(Rows centers, double* norms) {
  double total = 0;
  for (long long f = threadIdx.x; f < centers.features; f += kRun)
    total += centers.value(blockIdx.x, f) * centers.value(blockIdx.x, f);
  total = block_sum(total);
  if (threadIdx.x == 0) norms[blockIdx.x] = total;
}

// Eight lanes to a row. The label is sure if every other centre's low is above the least high.
KERNEL sparse_nearest(Stored x, Rows by_feature, const double* norms, int* labels) {
  struct Best { double low, second_low, high; int label, padding; };
  const int row = min(thread_number() / 8, x.count - 1LL);
  Best best{infinity<double>(), infinity<double>(), infinity<double>(), 0, 0};
  const auto merge = [&](const Best& other) {
    best.second_low = min(min(best.second_low, other.second_low), max(best.low, other.low));
    best.high = min(best.high, other.high);
    if (other.low < best.low) best.low = other.low, best.label = other.label;
  };
  for (int j = threadIdx.x % 8; j < by_feature.features; j += 8) {
    double squares = norms[j];
    const double dot = x.dot(row, by_feature, j, squares), error = x.error(row, squares);
    merge({squares - 2 * dot - error, infinity<double>(), squares - 2 * dot + error, j, 0});
  }
  for (int step = 1; step < 8; step *= 2) merge(exchange(best, step));
  if (threadIdx.x % 8 == 0 && thread_number() / 8 < x.count)
    labels[row] = best.second_low > best.high * (1 + (x.width + 16.0) * 0x1p-52) ? best.label : kUnsure;
}

// A thread to a pair.
KERNEL sparse_matrix(Stored x, Rows by_feature, const double* norms, double* out) {
  const long long row = thread_number() / by_feature.features, j = thread_number() % by_feature.features;
  if (row >= x.count) return;
  double squares = norms[j];
  const double dot = x.dot(row, by_feature, j, squares);
  out[thread_number()] = x.if_sure(row, squares, dot);
}

// Eight lanes to a row, which share its values.
KERNEL sparse_paired(Stored x, Rows centers, const double* norms, const int* index, double* out) {
  const int row = min(thread_number() / 8, x.count - 1LL), j = index[row];
  double own = 0, dot = 0;
  for (long long at = x.starts[row] + threadIdx.x % 8; at < x.ends[row]; at += 8)
    dot += x.value(at) * centers.value(j, x.columns[at]), own += x.value(at) * x.value(at);
  own = warp_sum<8>(own), dot = warp_sum<8>(dot);
  if (threadIdx.x % 8 == 0 && thread_number() / 8 < x.count) out[row] = x.if_sure(row, own + norms[j], dot);
}

// A thread to a pair: the reference is sequential by definition.
KERNEL sparse_reference(Stored x, Stored y, double* out) {
  const long long i = thread_number();
  if (i >= x.count) return;
  double total = 0;
  for (long long a = x.starts[i], b = y.starts[i]; a < x.ends[i] || b < y.ends[i];) {
    const int f = a < x.ends[i] ? x.columns[a] : x.width, g = b < y.ends[i] ? y.columns[b] : x.width;
    const double gap = (f <= g ? x.value(a) : 0) - (g <= f ? y.value(b) : 0);
    total = __dadd_rn(total, __dmul_rn(gap, gap));
    a += f <= g, b += g <= f;
  }
  out[i] = total;
}

// A warp to a row. `totals.cells` is 0.
KERNEL sparse_transfer(Stored x, const int* sources, const int* targets, Totals totals) {
  const long long row = thread_number() / 32;
  if (row >= x.count || sources[row] == targets[row]) return;
  const Rows shape{nullptr, x.count, x.width, 0, 0};
  Ledger ledger{totals, shape, nullptr};
  const Move move{int(row), sources[row], targets[row]};
  const double weight = ledger.weight_of(move);
  for (long long at = x.starts[row] + threadIdx.x % 32; at < x.ends[row]; at += 32)
    ledger.add_term(move, x.columns[at], __dmul_rn(__dmul_rn(weight, x.value(at)), totals.scale));
  if (threadIdx.x % 32 == 0) ledger.add_term(move, x.width, __dmul_rn(weight, totals.weight_scale));
}

// A block to a centre, which takes its rows in order, so that the result is repeatable.
template <class Real>
__global__ void sparse_nudge(Stored x, const double* weights, const int* labels, Real* centers, double* counts) {
  const int j = blockIdx.x;
  Real* center = centers + (long long)j * x.width;
  double gained = 0;
  const double before = counts[j];
  for (int i = threadIdx.x; i < x.count; i += blockDim.x) gained += labels[i] != j ? 0 : weights ? weights[i] : 1;
  const double after = before + block_sum(gained);
  if (after == before) return;
  for (long long f = threadIdx.x; f < x.width; f += blockDim.x) center[f] *= Real(before / after);
  for (int i = 0; i < x.count; ++i) {
    if (labels[i] != j) continue;
    __syncthreads();  // The last row's values are in.
    const double step = (weights ? weights[i] : 1) / after;
    for (long long at = x.starts[i] + threadIdx.x; at < x.ends[i]; at += blockDim.x)
      center[x.columns[at]] += step * x.value(at);
  }
  if (threadIdx.x == 0) counts[j] = after;
}
