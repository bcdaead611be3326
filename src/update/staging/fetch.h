// Brings cuts from other hosts into a mirror, as deltas where it can. It runs on the caller's
// thread.
//
// Each result is checked against its digest. A delta that fails is asked for again whole, and a cut
// that one source cannot give is asked of the next.
#pragma once

#include <map>
#include <optional>

#include "update/staging/pace.h"
#include "update/staging/relay.h"

namespace rollcast {

class Fetch {
 public:
  // What these refer to must outlive the fetch.
  struct Setup {
    const Catalog& catalog;
    const Cutting& cutting;
    Mirror& mirror;
    Line line;
    const Receiver* upstream;  // It wants the same, and is asked first. May be null.
    Relay* relay;              // Null if no host comes after this one.
    std::optional<bool> deltas;
  };

  struct Tally {
    std::size_t weight_bytes = 0;
    std::size_t network_bytes = 0;
  };

  Fetch(Setup setup, std::vector<std::size_t> cuts);
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  ~Fetch() { setup_.line.puller().tidy(); }

  // `timeout` is for each arrival. `check` is called throughout, with what has come so far.
  Tally run(transport::Seconds timeout, FunctionRef<void(const Tally&)> check);

 private:
  struct Question {
    std::size_t attempt = 0;
    std::optional<ShardAddress> base;
  };

  using Answers = std::vector<transport::Puller::Answer>;

  const Place* place_for(const Cut& cut, std::size_t attempt) const;
  ShardAddress origin_of(const Cut& cut) const;
  std::optional<Source> source_for(std::size_t cut, std::size_t attempt) const;
  void begin(std::size_t cut);
  void ask(std::size_t cut, std::optional<Error> last_failure);
  Answers collect();
  void apply(transport::Puller::Answer& answer) const;
  void settle(const Answers& answers);

  Setup setup_;
  std::vector<std::size_t> cuts_;
  Pace pace_;
  std::optional<std::chrono::steady_clock::time_point> last_arrival_;
  std::map<std::size_t, Question> questions_;  // By cut.
  std::size_t bytes_asked_ = 0;
  Tally tally_;
};

}  // namespace rollcast
