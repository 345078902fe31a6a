// Building the k-d tree of traversal.cuh: sort keys that split its nodes, and ranges of values over its nodes.
#include "core/rows.cuh"
#include "core/warp.cuh"

// Sorting by `keys` orders each run of `size` places in `order` along its widest feature, as judged from 32 of its
// rows. `size` is a multiple of 32, so a warp lies within one run. Only speed depends on the keys.
KERNEL split_keys(Rows x, const int* order, unsigned size, unsigned long long* keys) {
  const unsigned place = blockIdx.x * blockDim.x + threadIdx.x, n = x.count;
  const unsigned run = min(place, n - 1) / size, length = min(size, n - run * size);
  const int sampled = order[run * size + (unsigned long long)length * (2 * (threadIdx.x % 32) + 1) / 64];
  int axis = 0;
  double widest = -1;
  for (int f = 0; f < x.features; ++f) {
    const double value = x.value(sampled, f), spread = warp_max(value) + warp_max(-value);
    if (spread > widest) axis = f, widest = spread;
  }
  // As floats about a middling value, the keys are finest where most rows lie.
  const double value = x.value(sampled, axis);
  const double a = __shfl_sync(kWholeWarp, value, 5), b = __shfl_sync(kWholeWarp, value, 26);
  const double origin = max(min(a, b), min(max(a, b), __shfl_sync(kWholeWarp, value, 16)));
  if (place >= n) return;
  const int bits = __double_as_longlong(x.value(order[place], axis) - origin) >> 32;
  keys[place] = (unsigned long long)run << 32 | unsigned(bits ^ (bits >> 31 | 0x80000000));
}

// Writes the least and the greatest of each column to `ranges`, (nodes, 2, width), for the nodes from `first` to
// `last`. These are the leaves if there are `values`, and otherwise lie up to five levels above node `last`.
// Negative integers are left out, and a node with nothing in it gets (`most`, −`most`).
template <class T> __global__ void fold(const T* values, int n, int width, T most, int first, int last, T* ranges) {
  const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x, node = first + item / width;
  if (node >= last) return;
  const int column = item % width;
  T low = most, high = -most;
  if (values) {
    for (long long row = (node - first) * 32; row < min((node - first + 1) * 32, (long long)n); ++row) {
      const T value = values[row * width + column];
      if (T(0.5) != 0 || value >= 0) low = min(low, value), high = max(high, value);
    }
  } else {
    const int levels = __clz(node) - __clz(last);
    for (long long below = node << levels; below < (node + 1) << levels; ++below)
      low = min(low, ranges[2 * below * width + column]), high = max(high, ranges[(2 * below + 1) * width + column]);
  }
  ranges[2 * node * width + column] = low, ranges[(2 * node + 1) * width + column] = high;
}
