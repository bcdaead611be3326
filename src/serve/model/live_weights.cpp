#include "serve/model/live_weights.h"

#include <ggml-backend.h>
#include <xxhash.h>

#include <algorithm>
#include <memory>
#include <random>

#include "base/fail.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "checkpoint/misfits.h"
#include "serve/model/convert.h"

namespace rollcast::serve {
namespace {

constexpr std::size_t kEmbeddings = 0;
constexpr std::size_t kHead = 1;

std::size_t elements_of(const Shape& shape) { return byte_size(DType::u8, shape); }

// libllama makes every optional tensor too, and computes with most of them.
void make_neutral(ggml_tensor* tensor, const ModelConfig& config) {
  const std::string_view name = tensor->name;
  const bool rope = name == "rope_freqs.weight";
  std::vector<float> values(static_cast<std::size_t>(ggml_nelements(tensor)),
                            rope || name.ends_with("scale") ? 1.0F : 0.0F);
  if (rope && !config.rope_factors.empty()) values = config.rope_factors;
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

std::string checksum(const ggml_tensor* tensor) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  const std::size_t bytes = ggml_nbytes(tensor);
  std::vector<std::byte> piece(std::min(bytes, limits::kMiB));
  for (std::size_t at = 0; at < bytes; at += piece.size()) {
    const std::size_t size = std::min(piece.size(), bytes - at);
    ggml_backend_tensor_get(tensor, piece.data(), at, size);
    XXH3_128bits_update(state.get(), piece.data(), size);
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

LiveWeights::LiveWeights(const ModelConfig& config, const std::vector<ggml_tensor*>& tensors)
    : parameters_(parameters_of(config)),
      head_size_(static_cast<std::size_t>(config.head_size)),
      tied_(config.tied_embeddings) {
  std::multimap<std::string_view, ggml_tensor*> others;
  for (ggml_tensor* tensor : tensors) others.emplace(tensor->name, tensor);
  for (const Parameter& parameter : parameters_) {
    const auto found = others.extract(parameter.live_name);
    if (!found ||
        std::cmp_not_equal(ggml_nelements(found.mapped()), elements_of(parameter.shape))) {
      fail(Code::unsupported, "this libllama has no tensor '{}' of shape {}", parameter.live_name,
           to_string(parameter.shape));
    }
    index_.emplace(without_base_prefix(parameter.name), live_.size());
    live_.push_back(found.mapped());
  }
  for (const auto& [name, tensor] : others) make_neutral(tensor, config);
}

LiveWeights::Placement LiveWeights::place(const Manifest& manifest, bool partial) const {
  Placement placement;
  std::vector<const ManifestEntry*> sources(parameters_.size());
  Misfits misfits;
  for (std::size_t i = 0; i < manifest.entries().size(); ++i) {
    const ManifestEntry& entry = manifest.entries()[i];
    if (is_saved_buffer(entry.name)) continue;
    const auto found = index_.find(without_base_prefix(entry.name));
    if (found == index_.end() || sources[found->second] != nullptr) {
      misfits.unknown(entry.name);
      continue;
    }
    if (entry.dtype == DType::f32 || entry.dtype == DType::f16 || entry.dtype == DType::bf16) {
      misfits.compare_shape(entry, parameters_[found->second].shape);
    } else {
      misfits.differs(entry.name, "F32, F16 or BF16 values", name_of(entry.dtype));
    }
    sources[found->second] = &entry;
    placement.wants.push_back({i, entry.slice});
  }
  // libllama never ties, so a tensor that comes under only one of its two names is written twice.
  if (tied_ && sources[kHead] == nullptr) sources[kHead] = sources[kEmbeddings];
  if (tied_ && sources[kEmbeddings] == nullptr) sources[kEmbeddings] = sources[kHead];
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (sources[i] != nullptr) {
      placement.targets[sources[i]->name].push_back(i);
    } else if (!partial && (!tied_ || i != kHead)) {
      misfits.missing(parameters_[i].name);
    }
  }
  misfits.throw_if_any();
  return placement;
}

void LiveWeights::write(const Placement& placement, const TensorView& tensor) {
  for (const std::size_t i : placement.targets.at(tensor.name)) {
    convert(tensor, parameters_[i].rearrange, head_size_, live_[i]);
  }
}

void LiveWeights::load(const Checkpoint& checkpoint) {
  const Placement placement = place(Manifest::of(checkpoint.tensors()), false);
  read_tensors(checkpoint, placement.wants,
               [&](const TensorView& tensor) { write(placement, tensor); });
}

void LiveWeights::randomize() {
  parallel_for(parameters_.size(), [&](std::size_t i) {
    const Parameter& parameter = parameters_[i];
    const bool norm = parameter.live_name.ends_with("norm.weight");
    std::vector<float> values(elements_of(parameter.shape), 1.0F);
    std::minstd_rand random(static_cast<unsigned>(i) + 1);
    std::uniform_real_distribution<float> small(-0.04F, 0.04F);
    if (!norm) std::ranges::generate(values, [&] { return small(random); });
    convert({parameter.name, DType::f32, parameter.shape, std::as_bytes(std::span(values))},
            parameter.rearrange, head_size_, live_[i]);
  });
}

std::map<std::string, std::string> LiveWeights::checksums() const {
  std::vector<std::string> sums(live_.size());
  parallel_for(live_.size(), [&](std::size_t i) { sums[i] = checksum(live_[i]); });
  std::map<std::string, std::string> by_name;
  for (std::size_t i = 0; i < sums.size(); ++i) by_name[parameters_[i].live_name] = sums[i];
  return by_name;
}

void read_tensors(const Checkpoint& checkpoint, std::span<const Want> wants,
                  FunctionRef<void(const TensorView&)> take) {
  std::vector<std::byte> bytes;
  for (const Want& want : wants) {
    const StoredTensor& tensor = checkpoint.tensors()[want.tensor];
    bytes.resize(tensor.bytes);
    checkpoint.read(tensor, 0, bytes);
    take({tensor.name, tensor.dtype, tensor.shape, bytes});
  }
  checkpoint.check_unchanged();
}

}  // namespace rollcast::serve
