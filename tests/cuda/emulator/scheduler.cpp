// Runs CUDA kernels on one OS thread. Each CUDA thread is a fiber, which parks at a barrier or a shuffle.
//
// Standard input holds 64-bit numbers: whether to run in reverse; the buffers, each a size and its bytes; and the
// launches, each a kernel, a grid, a block, and a buffer and an offset for each argument. The buffers go to
// standard output afterwards.
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "device.h"

Coordinate threadIdx, blockIdx;

namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
  ucontext_t context;
  char* stack;
  State state;
  int line, distance;
  unsigned long long bits;
};

Fiber fibers[kMaxThreads];
ucontext_t scheduler;
const void* scheduler_stack;
size_t scheduler_stack_bytes;
const emulator::Kernel* kernel;
void** arguments;
bool reversed;

[[noreturn]] void fail(const char* message) {
  fprintf(stderr, "emulator: %s, in block %u\n", message, blockIdx.x);
  _Exit(1);
}

unsigned in_order(unsigned turn, unsigned count) { return reversed ? count - 1 - turn : turn; }

void park(State state, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  self.line = line;
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(state == State::Done ? nullptr : &saved, scheduler_stack, scheduler_stack_bytes);
  swapcontext(&self.context, &scheduler);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  kernel->call(arguments);
  park(State::Done, 0);
}

void start(Fiber& fiber) {
  if (!fiber.stack) fiber.stack = static_cast<char*>(malloc(kStackBytes));
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.stack;
  fiber.context.uc_stack.ss_size = kStackBytes;
  makecontext(&fiber.context, fiber_main, 0);
  fiber.state = State::Ready;
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, fibers[thread].stack, kStackBytes);
  swapcontext(&scheduler, &fibers[thread].context);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

// Whether some of the fibers wait in this state. If any does, all must, and at one line.
bool all_wait(Fiber* first, unsigned count, State state, const char* otherwise) {
  unsigned waiting = 0, together = 0;
  for (Fiber* fiber = first; fiber < first + count; ++fiber) {
    waiting += fiber->state == state;
    together += fiber->state == state && fiber->line == first->line;
  }
  if (waiting && together < count) fail(otherwise);
  return waiting;
}

// A warp goes as far as it can before the next one starts, so a missing barrier shows in one order or the other.
void drive_warp(unsigned first) {
  Fiber* lanes = fibers + first;
  while (true) {
    for (unsigned turn = 0; turn < kWarp; ++turn) resume(first + in_order(turn, kWarp));
    if (!all_wait(lanes, kWarp, State::AtShuffle, "a shuffle misses some lanes")) return;
    unsigned long long offered[kWarp];
    for (unsigned lane = 0; lane < kWarp; ++lane) offered[lane] = lanes[lane].bits;
    for (unsigned lane = 0; lane < kWarp; ++lane) lanes[lane].bits = offered[lane ^ lanes[lane].distance];
  }
}

void run_block(unsigned threads) {
  if (!kernel->cooperates) {
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = in_order(turn, threads);
      kernel->call(arguments);
    }
    return;
  }
  for (unsigned thread = 0; thread < threads; ++thread) start(fibers[thread]);
  do {
    for (unsigned turn = 0; turn < threads / kWarp; ++turn) drive_warp(in_order(turn, threads / kWarp) * kWarp);
  } while (all_wait(fibers, threads, State::AtBarrier, "a barrier misses some threads"));
}

void read_bytes(void* target, size_t bytes) {
  if (fread(target, 1, bytes, stdin) != bytes) fail("the job is cut short");
}

size_t read_number() {
  unsigned long long number;
  read_bytes(&number, sizeof number);
  return number;
}

void launch(char** buffers) {
  kernel = &emulator::kernels[read_number()];
  const size_t grid = read_number(), threads = read_number(), count = read_number();
  if (!grid || !threads || threads % kWarp || threads > kMaxThreads) fail("a launch has a bad shape");
  if (count != size_t(kernel->parameters)) fail("a launch has the wrong number of arguments");
  arguments = new void*[count];
  for (size_t i = 0; i < count; ++i) {
    char* buffer = buffers[read_number()];
    arguments[i] = buffer + read_number();
  }
  for (unsigned turn = 0; turn < grid; ++turn) {
    blockIdx.x = in_order(turn, grid);
    run_block(threads);
  }
  delete[] arguments;
}

}  // namespace

void emulator::barrier(int line) { park(State::AtBarrier, line); }

unsigned long long emulator::exchange(unsigned mask, unsigned long long bits, int distance, int line) {
  if (mask != 0xffffffffu) fail("only whole warps can shuffle here");
  Fiber& self = fibers[threadIdx.x];
  self.bits = bits;
  self.distance = distance;
  park(State::AtShuffle, line);
  return self.bits;
}

int main() {
  reversed = read_number();
  const size_t count = read_number();
  char** buffers = new char*[count];
  size_t* sizes = new size_t[count];
  for (size_t i = 0; i < count; ++i) {
    sizes[i] = read_number();
    // Of the exact size, so that the sanitizer sees the first byte too many.
    if (posix_memalign(reinterpret_cast<void**>(&buffers[i]), 256, sizes[i])) fail("no memory is left");
    read_bytes(buffers[i], sizes[i]);
  }
  for (size_t left = read_number(); left; --left) launch(buffers);
  for (size_t i = 0; i < count; ++i) fwrite(buffers[i], 1, sizes[i], stdout);
  fflush(stdout);
  _Exit(0);  // the leak checker would need ptrace, which containers often forbid
}
