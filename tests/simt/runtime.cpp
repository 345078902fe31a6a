// Fiber scheduler and memory checks. Kernels are compiled with -fsanitize=thread,... but linked
// against the hooks at the end of this file, so each load and store is checked here.
#include <immintrin.h>
#include <link.h>
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>
#define SIMT_RUNTIME
#include "simt.h"
#define EXPORT extern "C" __attribute__((visibility("default")))

uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" { alignas(128) thread_local char simt_dynamic[227 * 1024]; }  // Every extern __shared__ array.

// Saves the callee-saved registers and stack pointer in *from, then resumes `to` (x86-64 System V).
extern "C" void simt_switch(void** from, void* to);
asm(".text; .hidden simt_switch; .globl simt_switch; simt_switch:"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

namespace simt {
struct Range {
  char* begin; size_t size;
  bool holds(const volatile void* p, size_t n) const {
    size_t at = (char*)p - begin;
    return at < size && n <= size - at;
  }
};
struct Copy { void* to; const void* from; int group; };
struct Thread { void* sp; uint3 index; unsigned mask; WarpOp op; int groups; std::vector<Copy> copies; };
struct Touch { unsigned tick, thread; };
struct Shadow { Touch write, read; };
constexpr size_t kStack = 64 * 1024 + 192;  // The odd size spreads the stacks over cache sets.
alignas(64) static char stacks[1024][kStack];
static Thread threads[1024];
static void *frames[1024], *host_sp, *fault_pc, **arguments;
static void (*body)(void**);
static std::vector<int> ready, at_barrier;
static std::vector<Range> buffers;
static std::vector<Shadow> shadow;
static Range image, shared, unused_shared;
static std::minstd_rand rng;
static unsigned me, count, finished, tick, block_tick, warp_tick[32], waiting[32], barrier_line, preemptions;
static int votes, tally;
static char error[512];

int lane() { return me % 32; }
void fail(const char* format, ...) {
  va_list list;
  va_start(list, format);
  int n = vsnprintf(error, 400, format, list);
  snprintf(error + std::min(n, 399), 100, " (block %u,%u,%u thread %u)", blockIdx.x, blockIdx.y, blockIdx.z, me);
  simt_switch(&threads[me].sp, host_sp);
  __builtin_unreachable();
}
// Suspends the caller, which resumes once it is on the ready list and drawn at random.
static void run_next(void** from) {
  if (ready.empty() && finished < count)
    fail("divergent barrier: %zu threads at __syncthreads, %zu in a warp operation, %u exited",
         at_barrier.size(), count - finished - at_barrier.size(), finished);
  if (ready.empty()) return simt_switch(from, host_sp);
  std::swap(ready[rng() * ready.size() >> 31], ready.back());
  me = ready.back();
  ready.pop_back();
  threadIdx = threads[me].index;
  if (from != &threads[me].sp) simt_switch(from, threads[me].sp);
}
static void thread_main() { body(arguments); ++finished; run_next(&threads[me].sp); }

int barrier(int line, int vote) {
  if (!at_barrier.empty() && barrier_line != unsigned(line))
    fail("divergent barrier: lines %u and %d", barrier_line, line);
  barrier_line = line;
  at_barrier.push_back(me);
  votes += vote;
  if (at_barrier.size() == count) ready.swap(at_barrier), block_tick = ++tick, tally = votes, votes = 0;
  run_next(&threads[me].sp);
  return tally;
}
void collective(unsigned mask, void* frame, WarpOp op) {
  unsigned warp = me / 32, first = warp * 32;
  if (!(mask >> lane() & 1)) fail("the calling lane is not in mask %#x", mask);
  threads[me].mask = mask, threads[me].op = op, frames[me] = frame;
  waiting[warp] |= 1u << lane();
  bool complete = (waiting[warp] & mask) == mask;
  for (unsigned i = 0; complete && i < 32; ++i)
    complete = !(mask >> i & 1) || (threads[first + i].mask == mask && threads[first + i].op == op);
  if (complete) {
    op(frames + first, mask);
    waiting[warp] &= ~mask;
    for (unsigned i = 0; i < 32; ++i) if (mask >> i & 1) ready.push_back(first + i);
  }
  run_next(&threads[me].sp);
}

static bool unordered(Touch t) {
  return t.tick >= block_tick && t.thread != me && !(t.thread / 32 == me / 32 && t.tick < warp_tick[me / 32]);
}
enum Access { kRead, kWrite, kSynchronized };
static void check(const volatile void* p, size_t n, Access kind, void* pc) {
  if (size_t((char*)p - stacks[0]) < sizeof stacks || !body) return;
  if (shared.holds(p, n) && !unused_shared.holds((char*)p + n - 1, 1)) {
    // One record a word keeps wide accesses quick. A narrower access has a record at its own first byte.
    for (Shadow *s = &shadow[(char*)p - shared.begin], *end = s + n; kind != kSynchronized && s < end; s += 4) {
      if (unordered(s->write) || (kind == kWrite && unordered(s->read))) fault_pc = pc, fail("shared-memory race");
      if (kind == kWrite) s->write = {tick, me};
      else if (!unordered(s->read)) s->read = {tick, me};
    }
    return;
  }
  if (image.holds(p, n)) return;  // Constants and the built-in variables.
  for (const Range& r : buffers) if (r.holds(p, n)) return;
  fault_pc = pc, fail("out-of-bounds %s of %zu bytes", kind == kRead ? "read" : kind == kWrite ? "write" : "access", n);
}
// Atomic and volatile accesses let another thread run first, which exercises lock-free code.
void preempt(const volatile void* p, size_t n) {
  check(p, n, kSynchronized, __builtin_return_address(0));
  if (++preemptions > 50'000'000) fail("no progress");
  ready.push_back(me);
  run_next(&threads[me].sp);
}
static void check_16(const void* p, Access kind, bool in_shared) {
  if (size_t(p) % 16 || shared.holds(p, 1) != in_shared) fail("misaligned or wrong-space 16-byte operand");
  check(p, 16, kind, nullptr);
}
static uint3 unflatten(size_t i, uint3 d) {
  return {unsigned(i % d.x), unsigned(i / d.x % d.y), unsigned(i / d.x / d.y)};
}

EXPORT const char* simt_launch(void (*kernel)(void**), void** args, const uint3* shape, size_t dynamic_bytes,
                               const Range* ranges, int n_ranges, unsigned seed, size_t* fault_offset) {
  unused_shared = {simt_dynamic + dynamic_bytes, sizeof simt_dynamic - dynamic_bytes};
  dl_iterate_phdr([](dl_phdr_info* info, size_t, void*) {
    image = {(char*)info->dlpi_addr, 0};
    for (auto* h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; ++h) {
      if (h->p_type == PT_LOAD) image.size = h->p_vaddr + h->p_memsz;
      if (h->p_type == PT_TLS) shared = {(char*)info->dlpi_tls_data, h->p_memsz};
    }
    return int(image.holds(stacks, 1));
  }, nullptr);
  gridDim = shape[0], blockDim = shape[1], body = kernel, arguments = args, fault_pc = nullptr, error[0] = 0;
  count = blockDim.x * blockDim.y * blockDim.z;
  buffers.assign(ranges, ranges + n_ranges);
  shadow.resize(shared.size);
  rng.seed(seed + 1);
  std::vector<size_t> blocks(size_t(gridDim.x) * gridDim.y * gridDim.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), rng);
  for (size_t b = 0; b < blocks.size() && !error[0]; ++b) {
    blockIdx = unflatten(blocks[b], gridDim), block_tick = ++tick, finished = preemptions = votes = 0;
    memset(shared.begin, 0xff, unused_shared.begin - shared.begin);  // Unwritten shared memory reads as NaN or -1.
    memset(waiting, 0, sizeof waiting);
    ready.clear(), at_barrier.clear();
    for (unsigned t = 0; t < count; ++t) {
      void** top = (void**)(stacks[t] + kStack) - 2;
      *top = (void*)thread_main;
      threads[t] = {top - 6, unflatten(t, blockDim)};
      ready.push_back(t);
    }
    run_next(&host_sp);
  }
  body = nullptr;
  *fault_offset = fault_pc ? (char*)fault_pc - image.begin - 1 : 0;
  return error;
}
}  // namespace simt
using namespace simt;

void __syncwarp(unsigned mask) { collective(mask, nullptr, [](void**, unsigned) { warp_tick[me / 32] = ++tick; }); }
unsigned __ballot_sync(unsigned mask, int predicate) {
  unsigned value = predicate != 0;
  collective(mask, &value, [](void** all, unsigned m) {
    unsigned votes = 0;
    for (int i = 0; i < 32; ++i) if (m >> i & 1) votes |= *(unsigned*)all[i] << i;
    for (int i = 0; i < 32; ++i) if (m >> i & 1) *(unsigned*)all[i] = votes;
  });
  return value;
}

// Layouts: PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type", the same for m16n8k8, and "ldmatrix".
// The ISA leaves rounding and subnormal inputs open. Here each product is added with rounding towards zero, which errs
// as a tensor core's truncation does, and a subnormal half counts as zero.
static float operand(unsigned short half) { return half & 0x7c00 ? _cvtsh_ss(half) : 0; }
template <int Steps> struct Product {
  unsigned a[2 * Steps], b[Steps];
  float* acc;
  static void run(void** all, unsigned) {
    alignas(32) float A[16][8 * Steps], B[8 * Steps][8], C[16][8];
    for (int l = 0; l < 32; ++l) {
      const Product& p = *(Product*)all[l];
      for (int i = 0; i < 4 * Steps; ++i)
        A[l / 4 + (i & 2) * 4][l % 4 * 2 + (i & 1) + (i & 4) * 2] = operand(p.a[i / 2] >> i % 2 * 16);
      for (int i = 0; i < 2 * Steps; ++i)
        B[l % 4 * 2 + (i & 1) + (i & 2) * 4][l / 4] = operand(p.b[i / 2] >> i % 2 * 16);
      for (int i = 0; i < 4; ++i) C[l / 4 + (i & 2) * 4][l % 4 * 2 + (i & 1)] = p.acc[i];
    }
    _MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
    asm volatile("" :: "r"(A), "r"(B), "r"(C) : "memory");
    for (int k = 0; k < 8 * Steps; ++k)
      for (int r = 0; r < 16; ++r) *(__m256*)C[r] += A[r][k] * *(__m256*)B[k];
    asm volatile("" :: "r"(C) : "memory");
    _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
    for (int l = 0; l < 32; ++l)
      for (int i = 0; i < 4; ++i) ((Product*)all[l])->acc[i] = C[l / 4 + (i & 2) * 4][l % 4 * 2 + (i & 1)];
  }
};
void ptx::mma_m16n8k16(float (&acc)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  Product<2> frame{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}, acc};
  collective(~0u, &frame, frame.run);
}
void ptx::mma_m16n8k8(float (&acc)[4], unsigned a0, unsigned a1, unsigned b) {
  Product<1> frame{{a0, a1}, {b}, acc};
  collective(~0u, &frame, frame.run);
}
// Float64, from "Matrix Fragments for mma.m8n8k4 with .f64 floating point type" and "for mma.m16n8k4".
// It rounds as FMA.
template <int Eights> struct DoubleProduct {
  double a[Eights], b, *acc[2 * Eights];
  static void run(void** all, unsigned) {
    const auto of = [all](int l) -> const DoubleProduct& { return *(DoubleProduct*)all[l]; };
    for (int l = 0; l < 32; ++l)
      for (int i = 0; i < 2 * Eights; ++i)
        for (int k = 0; k < 4; ++k)
          *of(l).acc[i] = __builtin_fma(of(l / 4 * 4 + k).a[i / 2], of((l % 4 * 2 + i % 2) * 4 + k).b, *of(l).acc[i]);
  }
};
void ptx::mma_m8n8k4(double& acc0, double& acc1, double a, double b) {
  DoubleProduct<1> frame{{a}, b, {&acc0, &acc1}};
  collective(~0u, &frame, frame.run);
}
void ptx::mma_m16n8k4(double (&acc)[4], double a0, double a1, double b) {
  DoubleProduct<2> frame{{a0, a1}, b, {acc, acc + 1, acc + 2, acc + 3}};
  collective(~0u, &frame, frame.run);
}
void ptx::ldmatrix_x4(unsigned (&out)[4], const void* row) {
  check_16(row, kRead, true);
  struct Frame { unsigned row[4], *out; } frame{.out = out};
  memcpy(frame.row, row, 16);
  collective(~0u, &frame, [](void** all, unsigned) {
    for (int l = 0; l < 32; ++l)
      for (int m = 0; m < 4; ++m) ((Frame*)all[l])->out[m] = ((Frame*)all[m * 8 + l / 4])->row[l % 4];
  });
}
// The copy lands as late as PTX allows, at the wait; until then the destination reads as NaN.
void ptx::cp_async_16(void* to, const void* from) {
  check_16(to, kWrite, true), check_16(from, kRead, false);
  memset(to, 0xff, 16);
  threads[me].copies.push_back({to, from, threads[me].groups});
}
void ptx::cp_async_commit() { ++threads[me].groups; }
void ptx::cp_async_wait_impl(int pending) {
  std::erase_if(threads[me].copies, [pending](const Copy& c) {
    if (c.group >= threads[me].groups - pending) return false;
    check(c.to, 16, kWrite, nullptr);
    memcpy(c.to, c.from, 16);
    return true;
  });
}

struct Location { const char* file; unsigned line; };
#define PC __builtin_return_address(0)
#define HOOKS(n) \
  void __tsan_read##n(void* p) { check(p, n, kRead, PC); } \
  void __tsan_write##n(void* p) { check(p, n, kWrite, PC); } \
  void __tsan_volatile_read##n(void* p) { preempt(p, n); } \
  void __tsan_volatile_write##n(void* p) { preempt(p, n); }
#define UNDEFINED(hook, what) void __ubsan_handle_##hook(Location* at) { fail(what " at %s:%u", at->file, at->line); }
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_init() {}
void __tsan_read_range(void* p, size_t n) { check(p, n, kRead, PC); }
void __tsan_write_range(void* p, size_t n) { check(p, n, kWrite, PC); }
UNDEFINED(type_mismatch_v1, "misaligned access") UNDEFINED(out_of_bounds, "out-of-bounds index")
UNDEFINED(add_overflow, "signed overflow") UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow") UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "bad integer division")
}
