// Sums of rows by label, in the protocol's fixed-point format. Integer addition commutes, so the atomics here give
// the same bytes in any order.
#pragma once
#include "core/rows.cuh"

// A row that leaves one label's sums for another's. A negative label is none.
struct Move {
  int row, from, to;
};

// Mirrors `Totals` in arguments.py.
struct Totals {
  long long* sums;  // (k, limbs, d + 1), or null to keep none.
  const double* weights;
  double scale, weight_scale, radix;
  int limbs;
  // Each block adds up the first few limbs in shared memory. Later ones are mostly zero, and go straight to `sums`.
  unsigned chip_limbs;
  // Room permitting, each of a warp's rows has a copy of its own there, so that no two lanes share a bank.
  unsigned copies;
  // (1 + k) × chip_limbs × (d + 1) × copies. Rows with no label go to a spare first label, which saves a branch.
  unsigned cells;
};

// One block's access to the totals. Every thread calls `apply` and `close`.
struct LabelSums {
  static constexpr int kBatch = 4;  // Moves that share each branch, and each wait for memory.
  const Totals& totals;
  const RowsView& x;
  unsigned* words;  // Shared memory: the cells' low words, and then their high words.
  bool cleared = false;  // Whether `words` is in use. A block with no moves never touches it.

  // Applies `move_at(0)` to `move_at(count - 1)`. Without `Leaves`, no row is in the sums yet. Neighbouring threads
  // take neighbouring features.
  template <bool Leaves, class MoveAt> __device__ __forceinline__ void apply(unsigned count, MoveAt move_at) {
    if (count == 0) return;
    if (!cleared) {
      for (unsigned i = threadIdx.x; i < 2 * totals.cells; i += blockDim.x) words[i] = 0;
      __syncthreads();
      cleared = true;
    }
    const unsigned d = x.features;
    const unsigned lanes = min(d, blockDim.x);  // The threads of a group, which work on the same rows.
    const unsigned groups = blockDim.x / lanes;
    const unsigned group = threadIdx.x / lanes;
#pragma unroll 1
    for (unsigned f = threadIdx.x - group * lanes; f < d && group < groups; f += lanes) {
#pragma unroll 1
      for (unsigned first = group; first < count; first += kBatch * groups) {
        Move moves[kBatch];
#pragma unroll
        for (int b = 0; b < kBatch; ++b) {
          moves[b] = move_at(min(first + b * groups, count - 1));
          if (b > 0 && first + b * groups >= count) moves[b].from = moves[b].to = -1;
        }
        Quad<double> terms = x.bytes == 4   ? load<float>(moves, f)
                             : x.bytes == 2 ? load<unsigned short>(moves, f)
                                            : load<double>(moves, f);
        if (totals.weights) {
#pragma unroll
          for (int b = 0; b < kBatch; ++b) terms.at[b] = __dmul_rn(weight_of(moves[b]), terms.at[b]);
        }
        transfer<Leaves, kBatch>(moves, f, terms.at, totals.scale, group);
      }
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {  // The last column holds the weights.
      const Move move = move_at(i);
      const double weight = weight_of(move);
      transfer<Leaves, 1>(&move, d, &weight, totals.weight_scale, i);
    }
  }

  // Adds the block's sums in shared memory to the global ones.
  __device__ void close() {
    if (!cleared) return;
    __syncthreads();
    const unsigned per_label = totals.chip_limbs * (x.features + 1);
    for (unsigned i = per_label + threadIdx.x; i * totals.copies < totals.cells; i += blockDim.x) {
      unsigned long long sum = 0;
#pragma unroll 1
      for (unsigned cell = i * totals.copies; cell < (i + 1) * totals.copies; ++cell)
        sum += ((unsigned long long)words[totals.cells + cell] << 32) | words[cell];
      add_to_sums(i / per_label - 1, i % per_label, sum);
    }
  }

  __device__ double weight_of(const Move& move) const {
    return totals.weights ? totals.weights[unsigned(move.row)] : 1;
  }

  // One thread moves one term, which is already scaled.
  __device__ void add_term(const Move& move, unsigned f, double term) { transfer<true, 1>(&move, f, &term, 1, 0); }

  template <class Stored> __device__ __forceinline__ Quad<double> load(const Move* moves, unsigned f) const {
    const char* column = reinterpret_cast<const char*>(static_cast<const Stored*>(x.data) + f);
    const unsigned long long pitch = x.features * unsigned(sizeof(Stored));
    Quad<double> values;
#pragma unroll
    for (int b = 0; b < kBatch; ++b)
      values.at[b] = as_real<double>(*reinterpret_cast<const Stored*>(column + unsigned(moves[b].row) * pitch));
    return values;
  }

  // Rounding is symmetric, so the opposite scale gives the opposite digits. `copy` counts modulo `totals.copies`.
  template <bool Leaves, int N>
  __device__ __forceinline__ void transfer(const Move* moves, unsigned f, const double* values, double scale,
                                           unsigned copy) {
#pragma unroll 1
    for (int leaving = Leaves; leaving >= 0; --leaving) {
      int labels[N];
      double terms[N];
#pragma unroll
      for (int b = 0; b < N; ++b) {
        labels[b] = max(leaving ? moves[b].from : moves[b].to, -1);
        terms[b] = values[b];
      }
      add_digits(labels, f, terms, leaving ? -scale : scale, copy);
    }
  }

  template <int N>
  __device__ __forceinline__ void add_digits(int (&labels)[N], unsigned f, double (&terms)[N], double scale,
                                             unsigned copy) {
    // Adding 1.5 * 2^52 rounds a term to an integer, ties to even, and leaves that integer in the low bits.
    constexpr double kMagic = 0x1.8p52;
    const unsigned width = x.features + 1;
    const unsigned per_label = totals.chip_limbs * width * totals.copies;
#pragma unroll 1
    for (unsigned limb = 0, at = f; limb < totals.limbs; ++limb, at += width, scale = totals.radix) {
      unsigned long long digits[N];
      bool any_remainder = false;
#pragma unroll
      for (int b = 0; b < N; ++b) {  // The scales are powers of two, so fusing them changes nothing.
        const double shifted = fma(terms[b], scale, kMagic);
        digits[b] = (unsigned long long)__double_as_longlong(shifted) - __double_as_longlong(kMagic);
        terms[b] = fma(terms[b], scale, kMagic - shifted);
        any_remainder |= terms[b] != 0;
      }
      if (limb < totals.chip_limbs) {
        unsigned* const of_label_zero = words + per_label + at * totals.copies + (copy & (totals.copies - 1));
        add_on_chip([&](int b) { return of_label_zero + labels[b] * int(per_label); }, digits);
      } else {
#pragma unroll
        for (int b = 0; b < N; ++b) add_to_sums(labels[b], at, digits[b]);
      }
      if (!any_remainder) break;  // Most terms have one digit.
    }
  }

  // Shared memory has no native 64-bit addition. Whoever wraps the low word carries the one.
  template <int N, class LowWord>
  __device__ __forceinline__ void add_on_chip(LowWord low_word, unsigned long long (&digits)[N]) {
#pragma unroll
    for (int b = 0; b < N; ++b) digits[b] += atomicAdd(low_word(b), unsigned(digits[b]));
#pragma unroll
    for (int b = 0; b < N; ++b) atomicAdd(low_word(b) + totals.cells, unsigned(digits[b] >> 32));
  }

  __device__ __forceinline__ void add_to_sums(int label, unsigned at, unsigned long long digit) {
    const long long place = (long long)label * (totals.limbs * (x.features + 1)) + at;
    if (label >= 0 && digit != 0) atomicAdd(reinterpret_cast<unsigned long long*>(totals.sums) + place, digit);
  }
};
