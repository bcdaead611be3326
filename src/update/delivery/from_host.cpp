// The workers map host memory, and copy from it themselves.
#include "update/delivery/delivery.h"

namespace rollcast {
namespace {

void stage(const DeliverySetup& setup, const Supply::Memory& memory) {
  if (const auto* store = std::get_if<std::shared_ptr<const Store>>(&memory)) {
    setup.links.stage((*store)->share(), false, setup.wait());
  } else if (const auto* slot = std::get_if<Supply::Slot>(&memory)) {
    setup.links.stage(slot->memory->share(slot->bytes), true, setup.wait());
  } else {
    setup.links.stage(std::get<MemoryHandle>(memory), false, setup.wait());
  }
}

std::size_t bucket_bytes_of(const DeliverySetup& setup) {
  if (setup.options.bucket_bytes > 0) return setup.options.bucket_bytes;
  return choose_bucket_bytes(setup.catalog->manifest(), setup.roster.bucket_limit);
}

class HostDelivery final : public Delivery {
 public:
  HostDelivery(const DeliverySetup& setup, std::span<const std::size_t> tensors,
               std::span<const Receiver> relays)
      : links_(setup.links),
        supply_(
            {setup.station, *setup.catalog, relays, setup.feed_id}, tensors,
            [&](FunctionRef<bool(std::size_t)> is_remote) {
              return plan_buckets(setup.catalog->manifest(), tensors, bucket_bytes_of(setup),
                                  is_remote);
            },
            [&](const Supply::Memory& memory) { stage(setup, memory); }) {}

  void describe(UpdateReport& report) const override { supply_.describe(report); }
  std::size_t buckets() const override { return supply_.loads().size(); }

  std::size_t bytes_in(std::size_t bucket) const override {
    std::size_t bytes = 0;
    for (const auto& placed : supply_.loads()[bucket].parts) bytes += placed.part.bytes;
    return bytes;
  }

  void start() override { supply_.start(); }
  void await(std::size_t bucket, const transport::Wait& wait) override {
    supply_.await(bucket, wait);
  }

  void load(std::size_t bucket, const transport::Wait& wait) override {
    links_.load(supply_.loads()[bucket], wait);
    supply_.release(bucket);
  }

 private:
  WorkerLinks& links_;
  Supply supply_;
};

}  // namespace

std::unique_ptr<Delivery> deliver_from_host(const DeliverySetup& setup,
                                            std::span<const std::size_t> tensors,
                                            std::span<const Receiver> relays) {
  return std::make_unique<HostDelivery>(setup, tensors, relays);
}

}  // namespace rollcast
