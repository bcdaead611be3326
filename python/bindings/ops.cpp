// What rollcast.ops needs beyond `sample`'s arguments.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "outputs.h"
#include "rollcast/filter.h"
#include "rollcast/speculative.h"

namespace rollcast::python {
namespace {

// `filters` is (temperature, top_k, top_p, min_p).
SampleOptions options_of(const nb::tuple& filters, bool probabilities) {
  return {.temperature = per_row<float>(filters[0], "temperature"),
          .top_k = per_row<std::int64_t>(filters[1], "top_k"),
          .top_p = per_row<float>(filters[2], "top_p"),
          .min_p = per_row<float>(filters[3], "min_p"),
          .input = probabilities ? InputKind::probabilities : InputKind::logits};
}

// One seed for a whole batch must still give equal rows independent draws.
DraftSeeds seeds_of(nb::handle seed, nb::handle offset) {
  const auto seeds = per_row<std::uint64_t>(seed, "seed");
  const auto offsets = per_row<std::int64_t>(offset, "offset");
  if (offsets.is_scalar() && offsets[0] < 0)
    fail(Code::invalid_argument, "offset must not be negative, got {}", offsets[0]);
  return {seeds, offsets, seeds.is_scalar()};
}

Outputs draw(nb::handle source, bool is_bfloat16, bool probabilities, const nb::tuple& filters,
             std::string_view order, const std::optional<Vector<std::int64_t>>& indices,
             nb::handle seed, nb::handle offset, bool logprobs) {
  const MatrixArgument input(source, is_bfloat16, probabilities ? "probs" : "logits");
  const DraftSeeds seeds = seeds_of(seed, offset);
  SampleOptions options = options_of(filters, probabilities);
  options.order = filter_order_named(order);
  options.seed = seeds.seed;
  options.position = seeds.position;
  options.independent_rows = seeds.independent_rows;
  options.logprobs = logprobs;
  if (indices) options.indices = std::span(indices->data(), indices->size());
  Outputs out(input.matrix(), options, 0, input.is_single_row() && !indices);
  const nb::gil_scoped_release released;
  sample(input.matrix(), options, out.fields());
  return out;
}

// `out` is a new, dense array of the input's shape.
void filter(nb::handle source, bool is_bfloat16, bool probabilities, const nb::tuple& filters,
            bool to_logits, nb::handle out, bool out_is_bfloat16) {
  const MatrixArgument input(source, is_bfloat16, probabilities ? "probs" : "logits");
  const MatrixArgument output(out, out_is_bfloat16, "out");
  const Matrix& from = input.matrix();
  const Matrix& to = output.matrix();
  if (to.rows != from.rows || to.columns != from.columns ||
      (to.rows > 1 && to.row_stride != to.columns) || to.device != from.device) {
    fail(Code::invalid_argument, "out must be a dense [{}, {}] array beside the input", from.rows,
         from.columns);
  }
  const SampleOptions options = options_of(filters, probabilities);
  const nb::gil_scoped_release released;
  (to_logits ? kept_logits : kept_probabilities)(from, options,
                                                 {const_cast<void*>(to.data), to.dtype});
}

using Counts = nb::ndarray<std::int32_t, nb::c_contig, nb::device::cpu>;

void verify(nb::handle draft, bool draft_is_bfloat16, const Vector<std::int64_t>& tokens,
            nb::handle target, bool target_is_bfloat16, nb::handle seed, nb::handle offset,
            const Counts& chains, const Counts& accepted, const Counts& emitted) {
  const MatrixArgument draft_rows(draft, draft_is_bfloat16, "draft_probs");
  const MatrixArgument target_rows(target, target_is_bfloat16, "target_probs");
  const DraftSeeds seeds = seeds_of(seed, offset);
  const auto span = [](const auto& array) { return std::span(array.data(), array.size()); };
  const nb::gil_scoped_release released;
  verify_drafts(
      {static_cast<std::int64_t>(tokens.shape(0)), static_cast<std::int64_t>(tokens.shape(1)),
       span(tokens), draft_rows.matrix(), target_rows.matrix()},
      seeds, {span(chains), span(accepted), span(emitted)});
}

}  // namespace

void bind_ops(nb::module_& module) {
  using namespace nb::literals;
  module.def("draw", draw, "source"_a.none(), "is_bfloat16"_a, "probabilities"_a, "filters"_a,
             "order"_a, "indices"_a.none(), "seed"_a, "offset"_a, "logprobs"_a);
  module.def("filter_rows", filter);
  module.def("verify_drafts", verify);
}

}  // namespace rollcast::python
