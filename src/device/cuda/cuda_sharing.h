// CUDA memory that crosses processes as a descriptor, through the virtual memory interface.
//
// Unlike cuIpcGetMemHandle, that needs no shared IPC namespace and no pidfd_getfd, works within one
// process, and keeps the memory until its last user lets go, whoever dies first.
#pragma once

#include "device/cuda/driver.h"
#include "device/sharing.h"

namespace rollcast::cuda {

class CudaSharing final : public MemorySharing {
 public:
  explicit CudaSharing(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  ExportedMemory allocate_for(std::int64_t importer, std::size_t bytes) override;
  Buffer open(const MemoryTicket& ticket, std::size_t bytes) override;

 private:
  CUmemAllocationProp properties() const;
  std::size_t in_whole_pages(std::size_t bytes) const;

  std::shared_ptr<Context> context_;
};

}  // namespace rollcast::cuda
