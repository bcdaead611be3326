// The ranks of a trainer that push together, which may be one. They hold the weights. Rank 0 leads:
// it alone speaks to engines and daemons. Not thread-safe.
#pragma once

#include "base/function_ref.h"
#include "base/wire.h"
#include "rollcast/pusher.h"

namespace rollcast {

class Team {
 public:
  Team(Device& device, const Job& job) : server_(device, job), job_(job) {}

  ParameterServer& server() { return server_; }
  bool is_alone() const { return job_.world_size == 1; }
  bool is_leader() const { return job_.rank == 0; }

  // Starts the next call, which ranks must describe alike. Calls are counted, so that the shards of
  // two different ones never meet.
  void begin(std::string call);

  // Every rank runs `step`. All return what the leader's did, or throw if any rank's has.
  Bytes agree(const WaitOptions& wait, FunctionRef<Bytes()> step);

  // The leader runs `step`, for as long as that takes. All get its report or its error.
  PushReport lead(const WaitOptions& wait, FunctionRef<PushReport()> step);

 private:
  // Returns the words of the first `ranks` ranks. Throws if one of those is at another step.
  std::vector<Bytes> exchange(const Bytes& word, int ranks, const WaitOptions& wait);

  ParameterServer server_;
  Job job_;
  std::uint64_t calls_ = 0;
  std::uint64_t steps_ = 0;  // Of this call.
  std::string call_;
};

}  // namespace rollcast
