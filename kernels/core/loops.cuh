// What a kernel over tiles of distances includes: the reduction interface and every loop.
#pragma once
#include "core/direct.cuh"
#include "core/dot_filter.cuh"
#include "core/narrow.cuh"

// Declares a kernel that is a template over its `Loop`.
#define TILE_KERNEL template <class Loop> __global__ void __launch_bounds__(Loop::kThreads, Loop::kBlocks)
// The same with no cap on registers, for a reduction that would spill. Fewer blocks are then resident.
#define ROOMY_TILE_KERNEL template <class Loop> __global__ void __launch_bounds__(Loop::kThreads, 1)
