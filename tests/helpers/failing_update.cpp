// `failing_update PATH URL stage|load SIGNAL` starts an update, and sends itself the signal while
// staging, or once the first bucket is loaded.
#include <csignal>
#include <string>

#include "rollcast/pusher.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace rollcast;
  if (argc != 5) return 2;
  const bool while_staging = std::string_view(argv[3]) == "stage";
  const int signal = std::stoi(argv[4]);
  const auto on_progress = [&](const Progress& progress) {
    const bool loading = progress.phase == Phase::load && progress.bytes_done > 0;
    if (while_staging ? progress.phase == Phase::stage : loading) std::raise(signal);
  };
  Pusher({Endpoint{argv[2]}})
      .push({Checkpoint::open(argv[1]), nullptr}, {.bucket_bytes = 1, .on_progress = on_progress});
  return 0;
}
