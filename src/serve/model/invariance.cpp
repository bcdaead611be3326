#include "serve/model/invariance.h"

#include <algorithm>

#include "base/fail.h"
#include "serve/model/decoder.h"

namespace rollcast::serve {

void check_invariance(const Model& model) {
  constexpr std::size_t kStep = Decoder::kInvariantStepTokens;
  const auto length = std::min(kStep / 2, static_cast<std::size_t>(model.config().context));
  std::vector<Token> tokens(length);
  for (std::size_t i = 0; i < length; ++i)
    tokens[i] = static_cast<Token>(static_cast<std::int64_t>(i * 37) % model.config().vocab);
  const std::span<const Token> all = tokens;
  Decoder decoder(
      model,
      {.sequences = 3, .sequence_tokens = length, .total_tokens = 2 * kStep, .step_tokens = kStep},
      Batching::invariant);

  decoder.add(0, all.first(length - 1), 0);
  decoder.run();
  decoder.add(0, all.last(1), 1);
  const auto row = std::as_bytes(decoder.run());
  const std::vector<std::byte> alone(row.begin(), row.end());

  decoder.add(1, all.last(length - 1), length - 1);
  decoder.add(2, all, 1);
  if (!std::ranges::equal(alone, std::as_bytes(decoder.run()).last(alone.size()))) {
    fail(Code::unsupported,
         "--enable-deterministic-inference cannot be kept: on this device, this build of libllama "
         "gives a token other logits when its batch changes");
  }
}

}  // namespace rollcast::serve
