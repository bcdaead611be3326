// NCCL, loaded at run time. Its communicators are non-blocking, which is what lets them be aborted.
#pragma once

#include "device/collective.h"
#include "device/cuda/driver.h"

namespace rollcast::cuda {

class NcclCollective final : public Collective {
 public:
  // Throws if NCCL is not installed.
  explicit NcclCollective(std::shared_ptr<Context> context);

  std::string_view name() const override { return "nccl"; }
  std::vector<std::byte> new_id() override;
  std::unique_ptr<Communicator> join(const Membership& membership,
                                     const std::stop_token& stop) override;

 private:
  std::shared_ptr<Context> context_;
};

}  // namespace rollcast::cuda
