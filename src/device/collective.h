// A vendor's library for broadcasts between devices.
//
// Joining, broadcasting and a communicator's destructor all block, and are called on threads that
// can be left behind. Where the library can abort, a request to `stop` makes the call throw soon.
// Where it cannot, a call whose peer has died may never return.
#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "rollcast/device.h"

namespace rollcast {

// Gives that kind's library the settings that it needs beside an engine. They hold for the whole
// process, torch included, and a communicator's members must agree on them. So every rank of a job
// calls this before any joins, even one that will not. Thread-safe.
void prepare_collectives(DeviceKind kind);

struct Broadcast {
  std::span<std::byte> memory;  // From the device's own `allocate`. Never empty.
  int root;                     // A rank of this communicator, not of the job.
};

// For one thread at a time. After an error it is good only for destroying.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Every member gives the same sizes and roots. Returns when this one's part is done.
  virtual void broadcast(std::span<const Broadcast> broadcasts, const std::stop_token& stop) = 0;
};

struct Membership {
  std::vector<std::byte> id;  // From rank 0's `new_id`.
  int rank;
  int ranks;
  int job_rank;  // Among all of the job's ranks, of which these may be a few.
};

// Thread-safe. A communicator may outlive it.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual std::string_view name() const = 0;  // "nccl"

  virtual std::vector<std::byte> new_id() = 0;

  virtual std::unique_ptr<Communicator> join(const Membership& membership,
                                             const std::stop_token& stop) = 0;
};

}  // namespace rollcast
