// The slots of a rank's workers, opened in this process. Not thread-safe, except that one slot may
// be written while another is loaded.
#pragma once

#include <optional>

#include "update/delivery/delivery.h"
#include "update/delivery/schedule.h"

namespace rollcast {

class Lanes {
 public:
  // `devices` has each worker's.
  Lanes(WorkerLinks& links, std::vector<std::shared_ptr<Device>> devices);

  std::size_t size() const { return lanes_.size(); }
  std::size_t slots() const { return lanes_[0].slots.size(); }
  Device& device(std::size_t worker) const { return *lanes_[worker].device; }

  // Has every worker allocate that many slots, in place of those it has, or says why one cannot.
  std::optional<Error> open(std::size_t slots, std::size_t bytes, const transport::Wait& wait);

  // Before any worker is told to free its slots.
  void close() noexcept;

  // Where that bucket goes. Null if the worker wants none of it: a worker that has all it wants no
  // longer guards what its loader keeps.
  std::byte* slot_for(std::size_t worker, std::size_t bucket, const Cargo& cargo) const;

  void load(std::size_t bucket, const Cargo& cargo, const transport::Wait& wait);

 private:
  struct Lane {
    std::shared_ptr<Device> device;
    std::vector<Buffer> slots;
  };

  WorkerLinks* links_;
  std::vector<Lane> lanes_;
  std::size_t slot_bytes_ = 0;
};

// The tensors' own bytes, without padding.
std::size_t weight_of(const Cargo& cargo);

}  // namespace rollcast
