// Copies on an Intel GPU: an in-order command list that runs whatever is appended to it.
#pragma once

#include "device/xpu/gpu.h"
#include "rollcast/device.h"

namespace rollcast::xpu {

class XpuStream final : public Stream {
 public:
  explicit XpuStream(Gpu gpu);
  XpuStream(const XpuStream&) = delete;
  XpuStream& operator=(const XpuStream&) = delete;
  ~XpuStream() override;

  void copy(Direction direction, std::span<const Transfer> transfers) override;
  void wait() override;

 private:
  void require_known(const std::byte* memory) const;

  Gpu gpu_;
  Context context_;
  bool may_meet_foreign_memory_;
  ze_command_list_handle_t list_ = nullptr;
};

}  // namespace rollcast::xpu
