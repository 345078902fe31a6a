// A k-d tree with no pointers. Its leaves are runs of `kLeafSize` rows, node 1 is the root, and the children of node v
// are 2v and 2v + 1.
#pragma once
#include "core/rows.cuh"

constexpr int kLeafSize = 32;

// Mirrors `KDTree` in kdtree.py.
struct KDTree {
  RowsView boxes;  // Rows 2v and 2v + 1 are node v's corners. With no data, no box rules anything out.
  int depth;   // Of the leaves.
};

__device__ inline int depth_of(int node) { return 31 - __clz(node); }
