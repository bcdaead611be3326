#include "push/engine_claim.h"

#include "base/hex.h"
#include "checkpoint/digest.h"
#include "transport/unix_socket.h"

namespace rollcast {

// The claim is the name of an abstract socket, which goes with its process.
EngineClaim::EngineClaim(const HttpClient& engine) {
  const std::string identity = engine.identity();
  try {
    socket_ = transport::listen_unix("@rollcast-claim-" +
                                     to_hex(digest_of(std::as_bytes(std::span(identity)))));
  } catch (const Error& error) {
    if (error.code() != Code::unavailable) throw;
    fail(error.code(), "another update of {} is under way; try again when it has ended",
         engine.url());
  }
  uninherited_ = Uninherited(socket_.get());
}

}  // namespace rollcast
