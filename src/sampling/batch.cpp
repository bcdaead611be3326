#include "sampling/batch.h"

#include <algorithm>

#include "base/fail.h"
#include "base/random.h"

namespace rollcast::sampling {
namespace {

template <typename T>
void check_length(std::string_view name, const PerRow<T>& setting, std::size_t rows,
                  std::size_t outputs) {
  if (setting.is_one_for_all() || setting.size() == rows || setting.size() == outputs) return;
  fail(Code::invalid_argument,
       "{} must be a scalar or have a value for each of the {} rows{}, got {}", name, rows,
       rows == outputs ? "" : fmt::format(" or the {} indices", outputs), setting.size());
}

// The one length of the arrays that `setting_indices` applies to. If there are none, only a
// negative index is out of range.
std::size_t count_requests(const SampleOptions& options) {
  std::string_view first;
  std::size_t count = INT64_MAX;
  const auto add = [&](std::string_view name, const auto& setting) {
    if (setting.is_one_for_all()) return;
    if (first.empty()) {
      first = name;
      count = setting.size();
    } else if (setting.size() != count) {
      fail(Code::invalid_argument,
           "with setting_indices, {} must be a scalar or have {} values as {} has, got {}", name,
           count, first, setting.size());
    }
  };
  add("temperature", options.temperature);
  add("top_k", options.top_k);
  add("top_p", options.top_p);
  add("min_p", options.min_p);
  if (options.seed) add("seed", *options.seed);
  return count;
}

void check_scalar(std::string_view name, const PerRow<float>& setting, float most) {
  if (setting.is_scalar() && !is_up_to(setting[0], most)) {
    fail(Code::invalid_argument, "{} must be from 0 to {}, got {}", name, most, setting[0]);
  }
}

void check_range(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail(Code::invalid_argument, "{} must be from {} to {}, got {}", name, least, most, value);
  }
}

}  // namespace

void check_float_type(std::string_view name, DType dtype) {
  if (dtype != DType::f32 && dtype != DType::f16 && dtype != DType::bf16) {
    fail(Code::invalid_argument, "{} must be F32, F16 or BF16, got {}", name, name_of(dtype));
  }
}

Batch::Batch(const Matrix& input, const SampleOptions& options)
    : input_(&input),
      options_(&options),
      outputs_(options.indices ? options.indices->size() : static_cast<std::size_t>(input.rows)),
      vocab_(static_cast<std::size_t>(options.vocab_size.value_or(input.columns))),
      requests_(options.setting_indices ? count_requests(options) : 0) {
  check_float_type("the input", input.dtype);
  check_range("the number of rows", input.rows, 0, INT32_MAX);
  check_range("the number of columns", input.columns, 1, limits::kVocabTokens);
  if (input.data == nullptr && input.rows > 0) fail(Code::invalid_argument, "the input is null");
  check_range("vocab_size", options.vocab_size.value_or(input.columns), 1, input.columns);
  check_range("top_logprobs", options.top_logprobs, 0, limits::kVocabTokens);
  check_range("mask_cap", options.mask_cap, 0, limits::kVocabTokens);
  check_settings();
  if (!options.token_ids_per_row && input.device == DeviceKind::cpu) {
    for (const auto id : options.token_ids) check_range("token_ids", id, -1, input.columns - 1);
  } else if (options.token_ids_per_row && ids_per_output() * outputs_ != options.token_ids.size()) {
    fail(Code::invalid_argument, "token_ids has {} values, which {} rows cannot share equally",
         options.token_ids.size(), outputs_);
  }
}

void Batch::check_settings() const {
  const SampleOptions& options = *options_;
  const auto rows = static_cast<std::size_t>(input_->rows);
  if (!options.setting_indices) {
    check_length("temperature", options.temperature, rows, outputs_);
    check_length("top_k", options.top_k, rows, outputs_);
    check_length("top_p", options.top_p, rows, outputs_);
    check_length("min_p", options.min_p, rows, outputs_);
    if (options.seed) check_length("seed", *options.seed, outputs_, outputs_);
  } else if (options.setting_indices->size() != outputs_) {
    fail(Code::invalid_argument,
         "setting_indices must have a value for each of the {} rows, got {}", outputs_,
         options.setting_indices->size());
  }
  check_length("position", options.position, outputs_, outputs_);
  check_scalar("temperature", options.temperature, limits::kTemperature);
  check_scalar("top_p", options.top_p, 1);
  check_scalar("min_p", options.min_p, 1);
  if (options.position.is_scalar()) check_range("position", options.position[0], 0, INT64_MAX);
  if (options.input == InputKind::probabilities &&
      (!options.temperature.is_scalar() || options.temperature[0] != 1)) {
    fail(Code::invalid_argument, "probabilities take no temperature; give the logits instead");
  }
  if (options.input == InputKind::probabilities && options.greedy_top_1) {
    fail(Code::invalid_argument, "probabilities take no greedy_top_1; give the logits instead");
  }
}

SampleSizes Batch::sizes() const {
  const std::size_t mask = outputs_ * static_cast<std::size_t>(options_->mask_cap);
  const std::size_t top = outputs_ * static_cast<std::size_t>(options_->top_logprobs);
  return {.tokens = outputs_,
          .valid = outputs_,
          .logprobs = options_->logprobs ? outputs_ : 0,
          .kept_logprobs = outputs_,
          .kept_counts = outputs_,
          .cutoffs = outputs_,
          .mask_ids = mask,
          .mask_logprobs = mask,
          .top_ids = top,
          .top_logprobs = top,
          .token_logprobs = outputs_ * ids_per_output()};
}

std::size_t Batch::ids_per_output() const {
  const std::size_t lists = options_->token_ids_per_row ? std::max<std::size_t>(outputs_, 1) : 1;
  return options_->token_ids.size() / lists;
}

std::span<const std::int64_t> Batch::token_ids(std::size_t output) const {
  const std::size_t count = ids_per_output();
  return options_->token_ids.subspan(options_->token_ids_per_row ? output * count : 0, count);
}

CallSettings Batch::settings() const {
  const SampleOptions& options = *options_;
  return {.temperature = options.temperature,
          .top_k = options.top_k,
          .top_p = options.top_p,
          .min_p = options.min_p,
          .seed = options.seed ? *options.seed : fresh_random(),
          .position = options.position,
          .order = options.order,
          .independent_rows = options.independent_rows || !options.seed,
          .greedy_top_1 = options.greedy_top_1,
          .indices = options.indices ? options.indices->data() : nullptr,
          .setting_indices = options.setting_indices ? options.setting_indices->data() : nullptr,
          .requests = requests_,
          .token_ids = options.token_ids.data(),
          .ids_per_output = ids_per_output(),
          .ids_stride = options.token_ids_per_row ? ids_per_output() : 0,
          .rows = static_cast<std::size_t>(input_->rows),
          .outputs = outputs_,
          .vocab = vocab_,
          .columns = input_->columns};
}

std::optional<Settings> Batch::settings_of(const CallSettings& call, std::size_t output) const {
  const Settings settings = call.of(output);
  const auto is_id = [&](std::int64_t id) { return call.is_id(id); };
  if (!settings.is_valid || !std::ranges::all_of(token_ids(output), is_id)) return std::nullopt;
  return settings;
}

}  // namespace rollcast::sampling
