// oneCCL, loaded at run time. It cannot abort, so a call whose peer has died may never return.
#pragma once

#include "device/collective.h"
#include "device/xpu/gpu.h"

namespace rollcast::xpu {

class CclCollective final : public Collective {
 public:
  // Throws if oneCCL is not installed, or would not work in the context of this GPU's memory.
  explicit CclCollective(const Gpu& gpu);

  std::string_view name() const override { return "oneccl"; }
  std::vector<std::byte> new_id() override;
  std::unique_ptr<Communicator> join(const Membership& membership,
                                     const std::stop_token& stop) override;

 private:
  SyclDevice device_;
};

}  // namespace rollcast::xpu
