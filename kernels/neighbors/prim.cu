// Prim's method in one block, for rows so few that the launches of Borůvka's rounds would take longer.
#include "core/minimum.cuh"
#include "core/metric.cuh"

// Row 0 starts the tree. Each other row ends with the row that it joined in `nearest`, and their sum in `least`.
// A thread keeps to its own rows, so `block_least` is all that threads share.
KERNEL __launch_bounds__(512) span(Rows x, Metric metric, bool* joined, int* nearest, double* least) {
  for (int newest = 0, left = x.count - 1; left > 0; --left) {
    Least best = Least::none();
    for (int row = threadIdx.x; row < x.count; row += blockDim.x) {
      if (row == newest) joined[row] = true;
      if (joined[row]) continue;
      const double sum = reference(x, row, x, newest, metric);
      if (sum < least[row]) least[row] = sum, nearest[row] = newest;
      best.take({least[row], row});
    }
    newest = block_least(best).key;
  }
}
