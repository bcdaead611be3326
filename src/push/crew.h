// A Pusher's job: itself as rank 0, and a rank in each daemon. Not thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "push/invitation.h"
#include "rollcast/parameter_server.h"

namespace rollcast {

class Crew {
 public:
  Crew(std::vector<std::string> daemons, std::shared_ptr<Device> device, Job network);

  // Returns once every daemon is known to be there. A job that has broken is made anew.
  ParameterServer& assemble(const std::function<void()>& check_cancelled);

  // After a failed update, which the daemons answer by leaving.
  void disband();

  // The daemons leave too, and so free what they kept for this job.
  void dismiss() { server_.reset(); }

  // Says which daemon the ranks in `message` are.
  std::string explain(std::string_view message) const;

 private:
  void invite(const std::vector<transport::HostPort>& places, const transport::Wait& wait) const;

  std::vector<std::string> daemons_;
  std::shared_ptr<Device> device_;
  Job network_;
  std::unique_ptr<ParameterServer> server_;
};

}  // namespace rollcast
