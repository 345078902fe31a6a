// The arrays of a search for each query's nearest candidate in another component. The neighbors protocol defines them.
#pragma once

// These mirror the structs in searches.py. Arrays of components and core distances are null where there are none.
struct CandidateArrays {
  const int* tie_order;
  const int* components;
  const double* core_distances;

  __device__ double core_distance(int at) const { return core_distances ? core_distances[at] : 0.0; }
};

struct QueryArrays {
  const int* components;
  const double* core_distances;
  double* component_bounds;
  int* nearest;
  double* weights;

  __device__ double bound(int component) const { return *static_cast<volatile double*>(component_bounds + component); }

  // Returns the bound, now at most `weight`. Weights are ordered as their bits are, and lie above any negative bound.
  __device__ double lower_bound_to(int component, double weight) const {
    if (const double seen = bound(component); seen <= weight) return seen;
    long long* bits = reinterpret_cast<long long*>(component_bounds + component);
    return min(weight, __longlong_as_double(atomicMin(bits, __double_as_longlong(weight))));
  }
};
