// Makes the catalog of a named checkpoint from what every rank holds. Not thread-safe.
#pragma once

#include <memory>

#include "transport/group/group.h"
#include "update/catalog.h"
#include "update/station.h"

namespace rollcast {

class Gatherer {
 public:
  explicit Gatherer(Station& station) : station_(station) {}

  // A catalog that is `for_others` has the addresses and digests that other processes need.
  std::shared_ptr<const Catalog> gather(const std::string& name, bool for_others,
                                        transport::Round& round,
                                        const std::function<void()>& check);

 private:
  Station& station_;
  std::shared_ptr<const Catalog> last_;  // It serves again while no rank's stores have changed.
  bool last_is_for_others_ = false;
};

}  // namespace rollcast
