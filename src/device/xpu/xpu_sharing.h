// Memory of an Intel GPU that crosses processes as a Level Zero IPC handle.
//
// A handle starts with a descriptor of the exporter's. An old driver takes that number for one of
// the importer's, so the descriptor travels in the ticket. A new one adds the exporter's pid, and
// fetches the descriptor by itself with pidfd_getfd, which a container may forbid.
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
