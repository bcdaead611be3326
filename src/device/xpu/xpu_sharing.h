// Memory of an Intel GPU that crosses processes as a dma-buf descriptor.
//
// Level Zero's IPC handles name the exporter by its pid, which means nothing in another PID
// namespace, and the driver fetches their descriptor with pidfd_getfd, which a container may
// forbid.
#pragma once

#include "device/sharing.h"
#include "device/xpu/gpu.h"

namespace rollcast::xpu {

class XpuSharing final : public MemorySharing {
 public:
  explicit XpuSharing(Gpu gpu) : gpu_(std::move(gpu)) {}

  ExportedMemory allocate_for(std::int64_t importer, std::size_t bytes) override;
  Buffer open(const MemoryTicket& ticket, std::size_t bytes) override;

 private:
  Gpu gpu_;
};

}  // namespace rollcast::xpu
