// Runs CUDA kernel text on the CPU, one thread after another, with a fibre for each if the kernel
// has barriers. A missing barrier shows in at least one of the two thread orders.
#include <math.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
template <class Number> Number rsqrt(Number x) { return 1 / sqrt(x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

namespace shim {

constexpr int MOST_THREADS = 256, STACK = 16384;
static ucontext_t scheduler, fibres[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static int running, arrived;  // `running` is -1 outside any fibre
static bool diverged;
static void (*body)(void**);
static void** arguments;

static void enter() { body(arguments); }

static void select(int thread) { threadIdx = {thread % blockDim.x, thread / blockDim.x}; }

static void resume(int thread, bool fresh) {
  if (fresh) {
    getcontext(&fibres[thread]);
    fibres[thread].uc_stack = {stacks[thread], 0, STACK};
    fibres[thread].uc_link = &scheduler;
    makecontext(&fibres[thread], enter, 0);
  }
  select(running = thread);
  swapcontext(&scheduler, &fibres[thread]);
  running = -1;
}

static void run_block(int order) {
  int threads = blockDim.x * blockDim.y, first = order > 0 ? 0 : threads - 1;
  for (bool fresh = true;; fresh = false) {
    arrived = 0;
    for (int n = 0; n < threads; ++n) {
      if (fresh && n && !arrived) {  // the first thread met no barrier, so none may
        select(first + n * order);
        enter();
      } else {
        resume(first + n * order, fresh);
      }
    }
    if (arrived && arrived != threads) diverged = true;
    if (!arrived || diverged) return;
  }
}

// Returns whether the threads of some block did not all reach a barrier.
static int launch(void (*kernel)(void**), void** values, const unsigned* sizes, int order) {
  body = kernel, arguments = values, diverged = false;
  gridDim = {sizes[0], sizes[1]}, blockDim = {sizes[2], sizes[3]};
  unsigned blocks = gridDim.x * gridDim.y;
  for (unsigned n = 0; n < blocks && !diverged; ++n) {
    unsigned block = order > 0 ? n : blocks - 1 - n;
    blockIdx = {block % gridDim.x, block / gridDim.x};
    run_block(order);
  }
  return diverged;
}

}  // namespace shim

inline void __syncthreads() {
  if (shim::running < 0) {
    shim::diverged = true;
    return;
  }
  ++shim::arrived;
  swapcontext(&shim::fibres[shim::running], &shim::scheduler);
}
