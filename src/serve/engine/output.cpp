#include "serve/engine/output.h"

namespace rollcast::serve {

std::string_view reason_of(const Finish& finish) {
  if (std::holds_alternative<ReachedLength>(finish)) return "length";
  return std::holds_alternative<Aborted>(finish) ? "abort" : "stop";
}

void Output::append(const Output& next) {
  sample = next.sample;
  prompt_scores.insert(prompt_scores.end(), next.prompt_scores.begin(), next.prompt_scores.end());
  drawn.insert(drawn.end(), next.drawn.begin(), next.drawn.end());
  text += next.text;
  for (const VersionSpan& span : next.versions) {
    if (!versions.empty() && versions.back().version == span.version) {
      versions.back().end = span.end;
    } else {
      versions.push_back(span);
    }
  }
  weight_version = next.weight_version;
  cached_tokens = next.cached_tokens;
  sampling_time += next.sampling_time;
  finish = next.finish;
}

std::size_t Output::entries() const {
  std::size_t count = 0;
  for (const auto* positions : {&prompt_scores, &drawn}) {
    for (const Scores& scores : *positions)
      count += 1 + scores.likeliest.size() + scores.listed.size() + scores.mask.size();
  }
  return count;
}

}  // namespace rollcast::serve
