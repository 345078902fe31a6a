// Building the k-d tree: sort keys that split its nodes, and ranges of values over its nodes.
#include "core/warp.cuh"
#include "neighbors/kdtree.cuh"

// Sorting by `keys` orders each node of `node_size` places in `order` along its widest feature, as judged from 32 of
// its rows. `node_size` is a multiple of 32, so a warp lies within one node. Only speed depends on the keys.
KERNEL split_keys(RowsView x, const int* order, unsigned node_size, unsigned long long* keys) {
  const unsigned place = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned lane = threadIdx.x % 32;
  const unsigned n = x.count;
  const unsigned node = min(place, n - 1) / node_size;
  const unsigned long long length = min(node_size, n - node * node_size);
  const int sampled = order[node * node_size + length * (2 * lane + 1) / 64];  // The middle of each 32nd.

  int feature = 0;
  double widest = -1;
  for (int f = 0; f < x.features; ++f) {
    const double value = x.value(sampled, f);
    const double range = warp_max(value) + warp_max(-value);
    if (range > widest) {
      feature = f;
      widest = range;
    }
  }

  // A key has room for 32 bits of a float. Taken about a median of three, they are finest where most rows lie.
  const double value = x.value(sampled, feature);
  const double a = __shfl_sync(kWholeWarp, value, 5);
  const double b = __shfl_sync(kWholeWarp, value, 26);
  const double c = __shfl_sync(kWholeWarp, value, 16);
  const double origin = max(min(a, b), min(max(a, b), c));
  if (place >= n) return;
  const int bits = __double_as_longlong(x.value(order[place], feature) - origin) >> 32;
  const unsigned flipped = bits < 0 ? 0xffffffff : 0x80000000;  // Floats are then ordered as their unsigned bits are.
  keys[place] = ((unsigned long long)node << 32) | (bits ^ flipped);
}

// Writes the least and the greatest of each column to `ranges`, (nodes, 2, width), for the nodes from `first` to
// `end`. These are the leaves if there are `values`. Otherwise the level that starts at `end` is done, and is read.
// Negative integers are left out, and a node with nothing in it gets (`largest`, −`largest`).
template <class T>
__global__ void node_ranges(const T* values, int n, int width, T largest, int first, int end, T* ranges) {
  constexpr bool kIsInteger = T(0.5) == 0;
  const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long node = first + item / width;
  const int column = item % width;
  if (node >= end) return;
  T low = largest;
  T high = -largest;
  if (values) {
    const long long first_row = (node - first) * kLeafSize;
    for (long long row = first_row; row < min(first_row + kLeafSize, (long long)n); ++row) {
      const T value = values[row * width + column];
      if (kIsInteger && value < 0) continue;
      low = min(low, value);
      high = max(high, value);
    }
  } else {
    const int levels = depth_of(end) - depth_of(node);
    for (long long below = node << levels; below < (node + 1) << levels; ++below) {
      low = min(low, ranges[2 * below * width + column]);
      high = max(high, ranges[(2 * below + 1) * width + column]);
    }
  }
  ranges[2 * node * width + column] = low;
  ranges[(2 * node + 1) * width + column] = high;
}
