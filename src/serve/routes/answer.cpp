#include "serve/routes/answer.h"

#include "base/limits.h"

namespace rollcast::serve {
namespace {

void follow(Generation& generation, Transcript& transcript, const Client& client) {
  for (bool finished = false; !finished;) {
    if (client.is_gone()) fail(Code::cancelled, "the client went away");
    const std::optional<Step> step = generation.next(5 * limits::kPollInterval);
    if (!step) continue;
    transcript.add(*step);
    finished = step->finish.has_value();
    if (client.send) client.send(transcript.render());
  }
}

}  // namespace

Response answer(Engine& engine, GenerationRequest request, std::shared_ptr<Transcript> transcript,
                bool stream, const Client& client) {
  // However the last holder lets go, the engine stops working on it.
  const auto submitted = engine.submit(std::move(request));
  const std::shared_ptr<Generation> generation(submitted.get(),
                                               [submitted](Generation* g) { g->cancel(); });
  if (!stream) {
    follow(*generation, *transcript, client);
    return {.body = transcript->render()};
  }
  return {.stream = [generation, transcript = std::move(transcript)](const Client& listener) {
    follow(*generation, *transcript, listener);
    transcript->close(listener);
  }};
}

}  // namespace rollcast::serve
