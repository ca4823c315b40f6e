// Runs a grid on one host thread. Each thread of a block is a fiber, which yields at a barrier or a shuffle.
//
// The order is hostile: blocks run backwards, and each warp goes as far as it can before the next one starts, in
// alternating directions. So a missing barrier gives a wrong value. A barrier that only some threads reach is an error.
#include <ucontext.h>

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
const int THREADS = 256, WARP = 32;

struct Fiber {
  void* resume[5];
  State state;
  int gap;
  unsigned long long given, received;
  alignas(16) char stack[1 << 16];
};

static Fiber fibers[THREADS];
static void* scheduler[5];
static void (*kernel)(const void*);
static const void* words;

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx;

__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void pass(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static void yield(State state) {
  fibers[threadIdx.x].state = state;
  pass(fibers[threadIdx.x].resume, scheduler);
}

void __syncthreads() { yield(AT_BARRIER); }

unsigned long long shuffle_xor(unsigned long long value, int gap) {
  Fiber& own = fibers[threadIdx.x];
  own.given = value, own.gap = gap;
  yield(AT_SHUFFLE);
  return own.received;
}

static void serve() {
  for (;;) {
    yield(DONE);
    kernel(words);
  }
}

__attribute__((noinline)) static void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = sizeof fiber.stack;
  makecontext(&context, serve, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// False if its threads have parted ways.
static bool run_warp(int first) {
  Fiber* lanes = fibers + first;
  for (;;) {
    for (int lane = WARP - 1; lane >= 0; lane--) {
      threadIdx.x = first + lane;
      pass(scheduler, lanes[lane].resume);
    }
    for (int lane = 0; lane < WARP; lane++)
      if (lanes[lane].state != lanes[0].state) return false;
    if (lanes[0].state != AT_SHUFFLE) return true;
    for (int lane = 0; lane < WARP; lane++) {
      if (lanes[lane].gap < 0 || lanes[lane].gap >= WARP) return false;
      lanes[lane].received = lanes[lane ^ lanes[lane].gap].given;
    }
  }
}

static bool run_block(bool backwards) {
  for (;; backwards = !backwards) {
    for (int at = 0; at < THREADS; at += WARP)
      if (!run_warp(backwards ? THREADS - WARP - at : at)) return false;
    for (int at = 0; at < THREADS; at += WARP)
      if (fibers[at].state != fibers[0].state) return false;
    if (fibers[0].state == DONE) return true;
  }
}

bool run_grid(void (*function)(const void*), const void* argument, unsigned blocks) {
  static bool is_ready = false;
  for (threadIdx.x = 0; !is_ready && threadIdx.x < THREADS; threadIdx.x++) start(fibers[threadIdx.x]);
  kernel = function, words = argument, is_ready = true;
  for (blockIdx.x = blocks; is_ready && blockIdx.x--;) is_ready = run_block(blockIdx.x % 2);
  return is_ready;
}
}
