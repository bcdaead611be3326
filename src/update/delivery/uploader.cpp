#include "update/delivery/uploader.h"

#include <algorithm>

namespace rollcast {
namespace {

// Starting a copy costs as much as moving a quarter of a megabyte, so neighbours go as one.
void append(std::vector<Transfer>& transfers, const Transfer& next, bool is_same_memory) {
  if (is_same_memory && !transfers.empty()) {
    auto& [to, from] = transfers.back();
    if (to + from.size() == next.to && from.data() + from.size() == next.from.data()) {
      from = {from.data(), from.size() + next.from.size()};
      return;
    }
  }
  transfers.push_back(next);
}

}  // namespace

Uploader::Uploader(const DeliverySetup& setup, Orders orders) : orders_(std::move(orders)) {
  std::vector<Bucket> buckets;
  std::vector<std::size_t> tensors;
  for (const Cargo& cargo : orders_.schedule.cargoes) {
    Bucket& own = buckets.emplace_back();
    for (const Seat& seat : cargo.seats) {
      if (!seat.is_uploaded_by(orders_.me) || seat.part.bytes == 0) continue;
      own.push_back(seat.part);
      tensors.push_back(seat.part.tensor);
    }
  }
  supply_ = std::make_unique<Supply>(
      Supply::Setup{setup.station, *setup.catalog, orders_.relays, setup.feed_id}, tensors,
      [&](FunctionRef<bool(std::size_t)>) { return buckets; },
      [&](const Supply::Memory& memory) { stage(setup, memory); });
  for (Device* device : orders_.devices) streams_.push_back(device->new_stream());
}

void Uploader::stage(const DeliverySetup& setup, const Supply::Memory& memory) {
  if (const auto* store = std::get_if<std::shared_ptr<const Store>>(&memory)) {
    sources_.push_back({*store});
  } else if (const auto* slot = std::get_if<Supply::Slot>(&memory)) {
    pin_if_possible(*slot->memory, *orders_.devices[0]);
    sources_.push_back({nullptr, slot->memory->bytes().data(), slot->memory});
  } else {
    const auto view = setup.garage.mapped_stores().map(std::get<MemoryHandle>(memory));
    sources_.push_back({nullptr, view->bytes().data(), view});
  }
}

void Uploader::start() {
  supply_->start();
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      run(stop);
    } catch (...) {
      streams_.clear();
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
      changed_.notify_all();
    }
  });
}

void Uploader::run(const std::stop_token& stop) {
  const transport::Wait wait(limits::kLongestTimeout, [&] {
    if (stop.stop_requested()) fail(Code::cancelled, "the update has failed");
  });
  for (std::size_t bucket = 0; bucket < supply_->loads().size(); ++bucket) {
    if (!supply_->loads()[bucket].parts.empty()) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return vacated_ >= orders_.comes_after(bucket); });
      lock.unlock();
      wait.check();
      supply_->await(bucket, wait);
      for (std::size_t device = 0; device < streams_.size(); ++device) {
        if (std::byte* buffer = orders_.buffer_for(device, bucket)) {
          start_copies(device, bucket, buffer);
        }
      }
      for (const auto& stream : streams_) stream->wait();
      supply_->release(bucket);
    }
    const std::scoped_lock lock(mutex_);
    uploaded_ = bucket + 1;
    changed_.notify_all();
  }
}

void Uploader::start_copies(std::size_t device, std::size_t bucket, std::byte* buffer) {
  std::vector<Transfer> from_host;
  std::vector<Transfer> from_device;
  auto seat = orders_.schedule.cargoes[bucket].seats.begin();
  const Source* last = nullptr;
  for (const auto& [part, memory, offset] : supply_->loads()[bucket].parts) {
    while (seat->part != part) ++seat;
    const Source& source = sources_[memory];
    const std::byte* start = source.store ? source.store->on(*orders_.devices[device]) : nullptr;
    std::vector<Transfer>& transfers = start ? from_device : from_host;
    if (start == nullptr) start = source.store ? source.store->bytes().data() : source.host;
    append(transfers, {buffer + seat->offset, {start + offset, part.bytes}},
           std::exchange(last, &source) == &source);
  }
  streams_[device]->copy(Direction::to_device, from_host);
  streams_[device]->copy(Direction::within_device, from_device);
}

void Uploader::await(std::size_t bucket, const transport::Wait& wait) {
  for (;; wait.check()) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limits::kPollInterval, [&] { return failure_ || uploaded_ > bucket; });
    if (failure_) std::rethrow_exception(failure_);
    if (uploaded_ > bucket) return;
  }
}

void Uploader::vacate(std::size_t bucket) {
  const std::scoped_lock lock(mutex_);
  vacated_ = bucket + 1;
  changed_.notify_all();
}

}  // namespace rollcast
