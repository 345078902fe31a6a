// What a kernel over tiles of distances includes: the reduction interface and every loop.
//
// To add a reduction, derive it from `Reduction` (reduce.cuh), and call `reduce<Loop>` from a TILE_KERNEL;
// pairwise/store.cu is a short example. Then declare it as a `Kernel` in the CUDA backend, and run it with `Sweep`.
//
// To add a metric's core, extend `Core` and the reference sum (metric.cuh), and `add_features` (direct.cuh).
#pragma once
#include "core/direct.cuh"
#include "core/dot_filter.cuh"
#include "core/narrow.cuh"

// Declares a kernel that is a template over its `Loop`.
#define TILE_KERNEL template <class Loop> __global__ void __launch_bounds__(Loop::kThreads, Loop::kBlocks)
// The same with no cap on registers, for a reduction that would spill. Fewer blocks are then resident.
#define ROOMY_TILE_KERNEL template <class Loop> __global__ void __launch_bounds__(Loop::kThreads, 1)
