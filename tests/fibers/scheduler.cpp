// This file is never instrumented: all fibers touch its state, in turns.
#include "fibers/scheduler.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>

// Null unless the program has ThreadSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace rollcast::fibers {
namespace {

using u32 = std::uint32_t;

constexpr u32 kMostThreads = 256;
constexpr std::size_t kStackBytes = 128 << 10;

// The sanitizer tells 256 threads apart, so some of a work-group's share an identity. A prime
// number of them keeps apart both neighbouring lanes and one lane of different sub-groups.
constexpr u32 kIdentities = 31;

// It keeps callers from counting on registers that another fiber changes meanwhile.
#ifdef __clang__
#define ROLLCAST_OPAQUE [[gnu::noinline]]
#else
#define ROLLCAST_OPAQUE [[gnu::noipa]]
#endif

// The built-in jumps make no system call, and the sanitizer does not intercept them.
using Registers = std::array<void*, 5>;

ROLLCAST_OPAQUE void jump(Registers& to) { __builtin_longjmp(to.data(), 1); }

ROLLCAST_OPAQUE void hop(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

enum class State : std::uint8_t { exchanging, at_barrier, at_cluster_barrier, done };

struct Fiber {
  Registers registers{};
  std::unique_ptr<std::array<std::byte, kStackBytes>> stack;
  State state = State::done;
  Operation operation{};
  std::uint64_t value = 0;
  u32 lane = 0;
  bool orders = false;
};

struct Slot {
  std::array<Fiber, kMostThreads> fibers;
  std::array<void*, kIdentities> identities{};
};

std::array<Slot, kSlots> slots;
Registers scheduler;
void* host_identity = nullptr;
Wave wave;
const FunctionRef<void(u32, u32)>* kernel = nullptr;
u32 current_slot = 0;
u32 current_thread = 0;

Fiber& current() { return slots[current_slot].fibers[current_thread]; }

void become(void* identity) {
  constexpr unsigned kWithoutOrdering = 1;
  if (identity != nullptr) __tsan_switch_to_fiber(identity, kWithoutOrdering);
}

[[noreturn]] void stop(const char* why) {
  std::fprintf(stderr, "fibers: %s\n", why);
  std::abort();
}

void wait_in(State state) {
  Fiber& fiber = current();
  fiber.state = state;
  hop(fiber.registers, scheduler);
}

void fiber_main() {
  for (;;) {
    (*kernel)(current_slot, current_thread);
    wait_in(State::done);
  }
}

ROLLCAST_OPAQUE void enter(Fiber& fiber) {
  fiber.stack = std::make_unique_for_overwrite<std::array<std::byte, kStackBytes>>();
  ucontext_t context;
  ::getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack->data(), .ss_size = kStackBytes};
  ::makecontext(&context, fiber_main, 0);
  ::setcontext(&context);
}

ROLLCAST_OPAQUE void resume(u32 slot, u32 thread) {
  current_slot = slot;
  current_thread = thread;
  become(slots[slot].identities[thread % kIdentities]);
  if (current().stack) return hop(scheduler, current().registers);
  if (__builtin_setjmp(scheduler.data()) == 0) enter(current());
}

// Whatever these work-groups have done comes before whatever they do next.
void order(u32 first, u32 count, bool with_host) {
  if (host_identity == nullptr) return;
  // One clock for each set of work-groups, or it would pass on what another set has done.
  static std::array<std::array<std::uint64_t, kSlots + 1>, kSlots> clocks;
  void* clock = &clocks[first][with_host ? 0 : count];
  for (const auto step : {__tsan_release, __tsan_acquire}) {
    for (const Slot& slot : std::span(slots).subspan(first, count)) {
      for (void* identity : slot.identities) {
        become(identity);
        step(clock);
      }
    }
    become(host_identity);
    if (with_host) step(clock);
  }
}

void combine(std::span<Fiber> lanes) {
  std::array<std::uint64_t, 32> through{};
  const Operation operation = lanes[0].operation;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (lanes[i].operation != operation)
      stop("the lanes of a sub-group are at different operations");
    if (lanes[i].lane >= lanes.size()) stop("a lane reads one that does not exist");
    const std::uint64_t own = lanes[i].value;
    if (i == 0 || operation == Operation::read) {
      through[i] = own;
    } else if (operation == Operation::max || operation == Operation::min) {
      const auto [least, most] = std::minmax(through[i - 1], own);
      through[i] = operation == Operation::max ? most : least;
    } else {
      through[i] = through[i - 1] + own;
    }
  }
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    const std::size_t from = operation == Operation::scan ? i : lanes.size() - 1;
    lanes[i].value = through[operation == Operation::read ? lanes[i].lane : from];
  }
}

// Runs threads until all wait at a barrier or are done, and returns which.
State run_sub_group(u32 slot, u32 first) {
  const auto lanes = std::span(slots[slot].fibers).subspan(first, wave.width);
  for (;; combine(lanes)) {
    for (u32 thread = first; thread < first + wave.width; ++thread) resume(slot, thread);
    if (std::ranges::count(lanes, lanes[0].state, &Fiber::state) != wave.width)
      stop("the lanes of a sub-group have parted");
    if (lanes[0].state != State::exchanging) return lanes[0].state;
  }
}

State run_work_group(u32 slot) {
  for (;;) {
    const State state = run_sub_group(slot, 0);
    for (u32 first = wave.width; first < wave.threads; first += wave.width) {
      if (run_sub_group(slot, first) != state) stop("only some of a work-group reach a barrier");
    }
    if (state != State::at_barrier) return state;
    if (slots[slot].fibers[0].orders) order(slot, 1, false);
  }
}

void run_cluster(u32 first) {
  for (;;) {
    const State state = run_work_group(first);
    for (u32 slot = first + 1; slot < first + wave.cluster; ++slot) {
      if (run_work_group(slot) != state) stop("only some of a cluster reach its barrier");
    }
    if (state == State::done) return;
    if (slots[first].fibers[0].orders) order(first, wave.cluster, false);
  }
}

}  // namespace

void run(const Wave& wanted, FunctionRef<void(u32, u32)> body) {
  if (wanted.groups > kSlots || wanted.threads > kMostThreads) stop("the wave is too large");
  wave = wanted;
  kernel = &body;
  if (__tsan_create_fiber != nullptr && host_identity == nullptr) {
    host_identity = __tsan_get_current_fiber();
    for (Slot& slot : slots)
      std::ranges::generate(slot.identities, [] { return __tsan_create_fiber(0); });
  }
  order(0, kSlots, true);
  for (u32 first = 0; first < wave.groups; first += wave.cluster) run_cluster(first);
  order(0, kSlots, true);
  kernel = nullptr;
}

std::uint64_t exchange(Operation operation, std::uint64_t value, u32 lane) {
  Fiber& fiber = current();
  fiber.operation = operation;
  fiber.value = value;
  fiber.lane = lane;
  wait_in(State::exchanging);
  return fiber.value;
}

void barrier(Scope scope, bool orders) {
  current().orders = orders;
  wait_in(scope == Scope::cluster ? State::at_cluster_barrier : State::at_barrier);
}

}  // namespace rollcast::fibers
