// Brings what a rank's workers want onto its host, whole and checked, before any is paused.
//
//   claim    each rank says what it lacks, and so finds those that lack the same
//   reserve  on each host, the first of those makes room in its mirror
//   fill     it copies from stores on the host, and fetches the rest, as deltas if it can
//   lend     the others on the host map its mirror
//
// Every rank of the job takes each step, if only in silence.
#pragma once

#include <memory>

#include "rollcast/parameter_server.h"
#include "transport/group/group.h"
#include "update/delivery/garage.h"
#include "update/roster.h"
#include "update/station.h"

namespace rollcast {

enum class Occasion : std::uint8_t {
  before_request,  // Stages if any rank wants something from another host, or from several shards.
  after_offer,     // Stages if any wants something that is not one shard.
};

struct StagingSetup {
  Station& station;
  Garage& garage;
  transport::Round& round;
  const Roster& roster;
  std::uint64_t feed_id;
  const UpdateOptions& options;
  bool feeds_accelerators;
  const std::function<void()>& check;  // For every wait.
  // Called once it is known that there is work, and then as that goes on.
  FunctionRef<void(std::size_t bytes_done, std::size_t bytes_total)> on_progress;
  UpdateReport& report;  // What crossed the network is added.
};

// Returns a catalog with a shard on this host for each want, or `catalog` if no rank had to stage.
std::shared_ptr<const Catalog> stage(const StagingSetup& setup, Occasion occasion,
                                     std::shared_ptr<const Catalog> catalog,
                                     std::span<const Want> wants);

}  // namespace rollcast
