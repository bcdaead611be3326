#include "serve/model/config.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"

namespace rollcast::serve {
namespace {

constexpr std::array<std::string_view, 4> kArchitectures = {"llama", "qwen2", "qwen3", "gpt2"};
constexpr std::int64_t kMaxLayers = 256;
constexpr std::int64_t kMaxWidth = 1 << 20;
constexpr std::int64_t kMaxContext = 1 << 30;

Architecture architecture_of(const Fields& config) {
  const auto type = config.get<std::string>("model_type");
  for (std::size_t i = 0; i < kArchitectures.size(); ++i) {
    if (type == kArchitectures[i]) return static_cast<Architecture>(i);
  }
  fail(Code::unsupported,
       "the architecture {} is not supported; the server runs llama, qwen2, qwen3 and gpt2",
       quote(type));
}

DType float_type_named(std::string_view name) {
  if (name == "float32" || name == "float" || name == "f32") return DType::f32;
  if (name == "float16" || name == "half" || name == "f16") return DType::f16;
  if (name == "bfloat16" || name == "bf16") return DType::bf16;
  fail(Code::unsupported, "the dtype {} is not supported; use --dtype float32, float16 or bfloat16",
       quote(name));
}

// Refuses a setting that would change the model's output and that libllama has no way to apply.
void require(const Fields& config, std::string_view key, std::initializer_list<Json> allowed) {
  const Json* value = config.find(key);
  if (value != nullptr && std::ranges::find(allowed, *value) == allowed.end()) {
    fail(Code::unsupported, "'{}' is {}, which the server does not support", key, describe(*value));
  }
}

double positive(const Fields& config, std::string_view key, std::optional<double> fallback = {}) {
  const double value = fallback ? config.get(key, *fallback) : config.get<double>(key);
  if (value <= 0) fail(Code::invalid_argument, "'{}' must be above 0, got {}", key, value);
  return value;
}

// Short wavelengths are kept, long ones are stretched by `factor`, and those between are blended.
std::vector<float> llama3_factors(const Fields& rope, const ModelConfig& model) {
  const double factor = positive(rope, "factor");
  const double low = positive(rope, "low_freq_factor");
  const double high = positive(rope, "high_freq_factor");
  const double trained = positive(rope, "original_max_position_embeddings");
  std::vector<float> factors;
  for (std::int64_t i = 0; i < model.head_size; i += 2) {
    const double exponent = static_cast<double>(i) / static_cast<double>(model.head_size);
    const double turns = trained / (2 * std::numbers::pi * std::pow(model.rope_base, exponent));
    const double kept = turns >= high ? 1 : std::max(0.0, (turns - low) / (high - low));
    factors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return factors;
}

void read_rope(const Fields& config, ModelConfig& model) {
  // transformers 5 gathers into `rope_parameters` what earlier releases kept in two places.
  const Fields rope =
      config.object(config.find("rope_scaling") != nullptr ? "rope_scaling" : "rope_parameters");
  model.rope_base = positive(rope, "rope_theta", positive(config, "rope_theta", 10000));
  require(config, "partial_rotary_factor", {1});
  require(rope, "partial_rotary_factor", {1});
  const auto type = rope.get("rope_type", rope.get<std::string>("type", "default"));
  if (type == "linear") {
    model.rope_stretch = positive(rope, "factor");
  } else if (type == "llama3" && model.architecture == Architecture::llama) {
    model.rope_factors = llama3_factors(rope, model);
  } else if (type != "default") {
    fail(Code::unsupported, "RoPE scaling of type {} is not supported", quote(type));
  }
}

void read_llama_family(const Fields& config, ModelConfig& model) {
  const Architecture architecture = model.architecture;
  const bool llama = architecture == Architecture::llama;
  require(config, "hidden_act", {"silu", "swish"});
  require(config, "use_sliding_window", {false});
  if (architecture == Architecture::qwen3) require(config, "attention_bias", {false});
  model.context = config.bounded("max_position_embeddings", 2, kMaxContext, llama ? 2048 : 32768);
  model.layers = config.bounded("num_hidden_layers", 1, kMaxLayers);
  model.hidden = config.bounded("hidden_size", 1, kMaxWidth);
  model.feed_forward = config.bounded("intermediate_size", 1, kMaxWidth);
  model.heads = config.bounded("num_attention_heads", 1, model.hidden);
  model.kv_heads = config.bounded("num_key_value_heads", 1, model.heads, model.heads);
  model.head_size = config.bounded(
      "head_dim", 2, 1024, architecture == Architecture::qwen3 ? 128 : model.hidden / model.heads);
  if (model.heads % model.kv_heads != 0 || model.head_size % 2 != 0) {
    fail(Code::invalid_argument, "{} heads of size {} cannot share {} key-value heads under RoPE",
         model.heads, model.head_size, model.kv_heads);
  }
  model.norm_epsilon = positive(config, "rms_norm_eps", 1e-6);
  model.tied_embeddings = config.get("tie_word_embeddings", false);
  model.attention_bias = llama && config.get("attention_bias", false);
  model.mlp_bias = llama && config.get("mlp_bias", false);
  read_rope(config, model);
}

void read_gpt2(const Fields& config, ModelConfig& model) {
  require(config, "activation_function", {"gelu_new", "gelu_fast", "gelu_pytorch_tanh"});
  require(config, "scale_attn_weights", {true});
  require(config, "scale_attn_by_inverse_layer_idx", {false});
  model.context = config.bounded("n_positions", 2, kMaxWidth, 1024);
  model.layers = config.bounded("n_layer", 1, kMaxLayers);
  model.hidden = config.bounded("n_embd", 1, kMaxWidth);
  model.feed_forward = config.bounded("n_inner", 1, kMaxWidth, 4 * model.hidden);
  model.heads = model.kv_heads = config.bounded("n_head", 1, model.hidden);
  model.head_size = model.hidden / model.heads;
  model.norm_epsilon = positive(config, "layer_norm_epsilon", 1e-5);
  model.tied_embeddings = config.get("tie_word_embeddings", true);
}

void add_end_tokens(const Fields& config, ModelConfig& model) {
  for (const std::int64_t id : config.list<std::int64_t>("eos_token_id")) {
    if (id >= 0 && id < model.vocab) model.end_tokens.push_back(static_cast<Token>(id));
  }
}

ModelConfig parse(const Fields& config, std::optional<DType> dtype) {
  ModelConfig model{};
  model.architecture = architecture_of(config);
  require(config, "quantization_config", {});
  model.dtype = dtype ? *dtype
                      : float_type_named(
                            config.get("dtype", config.get<std::string>("torch_dtype", "float32")));
  model.vocab = config.bounded("vocab_size", 1, limits::kVocabTokens);
  model.rope_stretch = 1;
  const bool gpt2 = model.architecture == Architecture::gpt2;
  gpt2 ? read_gpt2(config, model) : read_llama_family(config, model);
  if ((gpt2 || model.architecture == Architecture::qwen2) &&
      model.heads * model.head_size != model.hidden) {
    fail(Code::unsupported, "{} heads of size {} do not make the hidden size {}", model.heads,
         model.head_size, model.hidden);
  }
  add_end_tokens(config, model);
  return model;
}

}  // namespace

std::string_view name_of(Architecture architecture) {
  return kArchitectures.at(static_cast<std::size_t>(architecture));
}

ModelConfig read_model_config(const std::filesystem::path& folder, std::string_view dtype) {
  const auto chosen = dtype == "auto" ? std::nullopt : std::optional(float_type_named(dtype));
  ModelConfig model = read_json_object(folder / "config.json",
                                       [&](const Fields& config) { return parse(config, chosen); });
  if (const auto path = folder / "generation_config.json"; is_present(path)) {
    read_json_object(path, [&](const Fields& config) { add_end_tokens(config, model); });
  }
  return model;
}

}  // namespace rollcast::serve
