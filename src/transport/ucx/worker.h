// Owns UCX's context and workers, and sleeps until they have something to do.
#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "base/descriptor.h"
#include "base/wire.h"
#include "transport/ucx/library.h"
#include "transport/ucx/ucx_port.h"

namespace rollcast::transport {

using UcxContext = std::unique_ptr<ucp_context, void (*)(ucp_context_h)>;

UcxContext open_ucx_context(const UcxOptions& options);

class UcxWorker {
 public:
  // The context must outlive it.
  explicit UcxWorker(const UcxContext& context);

  ucp_worker_h get() const { return worker_.get(); }
  const Bytes& address() const { return address_; }

  // Runs callbacks, and says whether there were any.
  bool progress() const { return ucx().ucp_worker_progress(get()) != 0; }

  // After `progress` has returned false for all of them. Returns whether the doorbell rang.
  static bool sleep(std::span<const std::shared_ptr<UcxWorker>> workers,
                    std::chrono::milliseconds time, const Doorbell& doorbell);

 private:
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucx().ucp_worker_destroy};
  Bytes address_;
  int events_ = -1;
};

}  // namespace rollcast::transport
