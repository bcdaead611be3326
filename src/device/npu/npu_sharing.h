// NPU memory that crosses processes by a key, which only the process named to the driver can use.
#pragma once

#include "device/npu/runtime.h"
#include "device/sharing.h"

namespace rollcast::npu {

class NpuSharing final : public MemorySharing {
 public:
  explicit NpuSharing(Context context) : context_(context) {}

  std::int64_t importer_id() override { return context_.host_pid(); }
  ExportedMemory allocate_for(std::int64_t importer, std::size_t bytes) override;
  Buffer open(const MemoryTicket& ticket, std::size_t bytes) override;

 private:
  Context context_;
};

}  // namespace rollcast::npu
