// Sums of rows by label.
#include "centroids/fixed_sums.cuh"
#include "core/warp.cuh"

// `totals.sums` start at zero. One block fills a multiprocessor, so that its sums can have all the shared memory.
KERNEL __launch_bounds__(1024, 1) sums_by_label(RowsView x, const int* labels, Totals totals) {
  LabelSums label_sums{totals, x, reinterpret_cast<unsigned*>(dynamic_shared)};
  const long long n = x.count;
  const int first = n * blockIdx.x / gridDim.x;
  const int end = n * (blockIdx.x + 1) / gridDim.x;
  label_sums.apply<false>(end - first, [&](int i) { return Move{first + i, -1, labels[first + i]}; });
  label_sums.close();
}
