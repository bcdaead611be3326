#include "rollcast/sample.h"

#include "base/fail.h"
#include "base/text.h"
#include "sampling/backend.h"

namespace rollcast {

FilterOrder filter_order_named(std::string_view name) {
  if (name == "joint") return FilterOrder::joint;
  if (name == "top_k_first") return FilterOrder::top_k_first;
  if (name == "min_p_first") return FilterOrder::min_p_first;
  fail(Code::invalid_argument, "order must be 'joint', 'top_k_first' or 'min_p_first', got {}",
       quote(name));
}

SampleSizes sample_sizes(const Matrix& logits, const SampleOptions& options) {
  return sampling::Batch(logits, options).sizes();
}

std::size_t workspace_bytes(const Matrix& logits, const SampleOptions& options) {
  return sampling::backend_for(options.backend, logits.device)
      .workspace_bytes(sampling::Batch(logits, options));
}

void sample(const Matrix& logits, const SampleOptions& options, const SampleOutput& out) {
  const sampling::Batch batch(logits, options);
  const SampleSizes sizes = batch.sizes();
  for_each_field(
      [](std::string_view name, auto field, std::size_t size) {
        if (field.size() == size) return;
        fail(Code::invalid_argument, "out.{} has {} elements, but this call writes {}", name,
             field.size(), size);
      },
      out, sizes);
  sampling::backend_for(options.backend, logits.device).sample(batch, out);
}

void sample(const Matrix& logits, const SampleOptions& options, SampleResult& result) {
  if (logits.device != DeviceKind::cpu) {
    fail(Code::invalid_argument, "logits on the device '{}' need a SampleOutput there",
         name_of(logits.device));
  }
  const SampleSizes sizes = sample_sizes(logits, options);
  SampleOutput out;
  for_each_field(
      [](std::string_view, auto& owned, auto& borrowed, std::size_t size) {
        owned.resize(size);
        borrowed = owned;
      },
      result, out, sizes);
  sample(logits, options, out);
}

SampleResult sample(const Matrix& logits, const SampleOptions& options) {
  SampleResult result;
  sample(logits, options, result);
  return result;
}

}  // namespace rollcast
