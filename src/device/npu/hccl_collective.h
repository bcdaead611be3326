// HCCL, loaded at run time. It cannot abort, so a call whose peer has died ends only with the
// library's own timeouts, HCCL_CONNECT_TIMEOUT and HCCL_EXEC_TIMEOUT.
#pragma once

#include "device/collective.h"
#include "device/npu/runtime.h"

namespace rollcast::npu {

class HcclCollective final : public Collective {
 public:
  // Throws if HCCL is not installed.
  explicit HcclCollective(Context context);

  std::string_view name() const override { return "hccl"; }
  std::vector<std::byte> new_id() override;

  // Throws at once while this process is in another join on the device, which HCCL forbids.
  std::unique_ptr<Communicator> join(const Membership& membership,
                                     const std::stop_token& stop) override;

 private:
  Context context_;
};

}  // namespace rollcast::npu
