#include "push/restoring.h"

#include <list>

#include "update/errand.h"

namespace rollcast {
namespace {

void deliver(Fleet& fleet, const Metas& metas, const UpdateOptions& options) {
  fleet.deliver(fleet.muster(waiting_as(options)), metas, options);
}

// All at once, and each through its own daemons alone, so that none waits for another.
std::optional<Error> restore_each(const Fleet& fleet, const Metas& metas, UpdateOptions options) {
  const ProgressCallback on_progress = std::exchange(options.on_progress, nullptr);
  options.stage_first = false;  // They are paused already, and their hosts have a mirror.
  std::list<Errand> errands;
  for (std::size_t engine = 0; engine < fleet.engines(); ++engine) {
    errands.emplace_back([own = fleet.only(engine), metas, options](const std::stop_token& stop) {
      UpdateOptions stoppable = options;
      stoppable.on_progress = [&](const Progress&) {
        if (stop.stop_requested()) fail(Code::cancelled, "the push was cancelled");
      };
      deliver(*own, metas, stoppable);
    });
  }
  std::optional<Error> first;
  for (Errand& errand : errands) {
    while (!errand.ends_within(limits::kPollInterval)) {
      if (on_progress) on_progress({Phase::load, 0, 0});
    }
    const auto failure = failure_of([&] { errand.finish(transport::Wait(limits::kPromptReply)); });
    if (!first) first = failure;
  }
  return first;
}

}  // namespace

std::optional<Error> restore(Fleet& fleet, const Metas& metas, const UpdateOptions& options) {
  try {
    // Together is best, since it takes one delta for all.
    const bool are_several = fleet.engines() > 1;
    UpdateOptions together = options;
    if (are_several) {
      together.timeout = std::min<transport::Seconds>(options.timeout, limits::kRestoreTogether);
    }
    auto failure = failure_of([&] { deliver(fleet, metas, together); });
    if (!failure || failure->code() == Code::cancelled || !are_several) return failure;
    return restore_each(fleet, metas, options);
  } catch (...) {
    return current_error();
  }
}

}  // namespace rollcast
