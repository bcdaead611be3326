#include "update/delivery/direct.h"

namespace rollcast {

DirectDelivery::DirectDelivery(const DeliverySetup& setup, Schedule schedule, Lanes lanes,
                               std::span<const Receiver> relays)
    : schedule_(std::move(schedule)), lanes_(std::move(lanes)), uploader_(setup, orders(relays)) {}

Uploader::Orders DirectDelivery::orders(std::span<const Receiver> relays) {
  std::vector<Device*> devices(lanes_.size());
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i] = &lanes_.device(i);
  return {.schedule = schedule_,
          .me = kEachRank,
          .relays = relays,
          .devices = std::move(devices),
          .comes_after =
              [slots = lanes_.slots()](std::size_t i) { return i < slots ? 0 : i + 1 - slots; },
          .buffer_for =
              [this](std::size_t worker, std::size_t bucket) {
                return lanes_.slot_for(worker, bucket, schedule_.cargoes[bucket]);
              }};
}

void DirectDelivery::describe(UpdateReport& report) const {
  uploader_.describe(report);
  report.delivery = "direct";
  report.stages = static_cast<int>(lanes_.slots());
}

void DirectDelivery::load(std::size_t bucket, const transport::Wait& wait) {
  lanes_.load(bucket, schedule_.cargoes[bucket], wait);
  uploader_.vacate(bucket);
}

void DirectDelivery::let_go() noexcept {
  uploader_.stop();
  lanes_.close();
}

}  // namespace rollcast
