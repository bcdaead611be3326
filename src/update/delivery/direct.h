// Each rank uploads everything itself, straight into its workers' slots.
#pragma once

#include "update/delivery/lanes.h"
#include "update/delivery/uploader.h"

namespace rollcast {

class DirectDelivery final : public Delivery {
 public:
  // The lanes are open, with slots that fit the schedule.
  DirectDelivery(const DeliverySetup& setup, Schedule schedule, Lanes lanes,
                 std::span<const Receiver> relays);

  void describe(UpdateReport& report) const override;
  std::size_t buckets() const override { return schedule_.cargoes.size(); }
  std::size_t bytes_in(std::size_t i) const override { return weight_of(schedule_.cargoes[i]); }

  void start() override { uploader_.start(); }
  void await(std::size_t i, const transport::Wait& wait) override { uploader_.await(i, wait); }
  void load(std::size_t bucket, const transport::Wait& wait) override;
  void let_go() noexcept override;

 private:
  Uploader::Orders orders(std::span<const Receiver> relays);

  Schedule schedule_;
  Lanes lanes_;
  Uploader uploader_;
};

}  // namespace rollcast
