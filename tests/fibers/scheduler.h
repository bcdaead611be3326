// Runs a GPU's threads as fibers of the calling thread. For one caller at a time.
//
// Under ThreadSanitizer only barriers order the fibers' memory, as on a GPU. So a race is reported
// although the fibers always take their turns in one order.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace rollcast::fibers {

// The work-groups that run at once.
inline constexpr std::uint32_t kSlots = 8;

struct Wave {
  std::uint32_t groups;   // At most kSlots.
  std::uint32_t cluster;  // It divides `groups`.
  std::uint32_t threads;  // Of a work-group.
  std::uint32_t width;    // Of a sub-group.
};

// Calls `body(slot, thread)` on each fiber. It aborts if threads that must meet do not.
void run(const Wave& wanted, FunctionRef<void(std::uint32_t, std::uint32_t)> body);

// The rest is for a fiber.

enum class Operation : std::uint8_t { max, min, sum, scan, read };

// Over the caller's sub-group. `lane` is the one to read.
std::uint64_t exchange(Operation operation, std::uint64_t value, std::uint32_t lane = 0);

enum class Scope : std::uint8_t { work_group, cluster };

// Unless it `orders` memory, the sanitizer sees the kernel as it would be without this barrier.
void barrier(Scope scope, bool orders);

}  // namespace rollcast::fibers
