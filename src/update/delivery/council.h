// What the ranks whose workers are on accelerators say to each other. Not thread-safe.
//
// They all make the same calls. The job's other ranks answer each with silence, for as long as
// anyone speaks.
#pragma once

#include <optional>

#include "update/delivery/delivery.h"

namespace rollcast {

class Council {
 public:
  explicit Council(const DeliverySetup& setup) : round_(setup.round), check_(setup.check) {}

  // What each member said, in order of rank.
  std::vector<Bytes> hear(Bytes own) const;

  // The first member's failure, if any has one.
  std::optional<Error> first_of(const std::optional<Error>& own) const;

 private:
  transport::Round& round_;
  const std::function<void()>& check_;
};

// Gives the circle a new communicator, or says why not. Every receiver must be a member.
std::optional<Error> join(const DeliverySetup& setup, Collective& collective, int me,
                          Circle& circle);

}  // namespace rollcast
