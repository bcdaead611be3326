#include "checkpoint/memory_pool.h"

#include "base/limits.h"

namespace rollcast {

std::shared_ptr<SharedMemory> MemoryPool::take() {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<SharedMemory> memory;
  if (berth_) {
    std::unique_lock waiting(berth_->mutex);
    berth_->returned.wait_for(waiting, limits::kFarewell,
                              [&] { return berth_->memory != nullptr; });
    memory = std::move(berth_->memory);
  }
  berth_.reset();
  if (!memory) memory = std::make_unique<SharedMemory>("rollcast-store");
  berth_ = std::make_shared<Berth>();
  return {memory.release(), [berth = std::weak_ptr(berth_)](SharedMemory* returning) {
            std::unique_ptr<SharedMemory> owned(returning);
            if (const auto open = berth.lock()) {
              const std::scoped_lock docking(open->mutex);
              open->memory = std::move(owned);
              open->returned.notify_all();
            }
          }};
}

void MemoryPool::release() {
  const std::scoped_lock lock(mutex_);
  berth_.reset();
}

}  // namespace rollcast
