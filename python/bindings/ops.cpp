// What rollcast.ops needs beyond `sample`'s arguments.
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "outputs.h"
#include "rollcast/filter.h"
#include "rollcast/speculative.h"

namespace rollcast::python {
namespace {

// `filters` is (temperature, top_k, top_p, min_p).
SampleOptions options_of(Place& place, const nb::tuple& filters, bool probabilities) {
  return {.temperature = place.per_row<float>(filters[0], "temperature"),
          .top_k = place.per_row<std::int64_t>(filters[1], "top_k"),
          .top_p = place.per_row<float>(filters[2], "top_p"),
          .min_p = place.per_row<float>(filters[3], "min_p"),
          .input = probabilities ? InputKind::probabilities : InputKind::logits};
}

// One seed for a whole batch must still give equal rows independent draws.
DraftSeeds seeds_of(Place& place, nb::handle seed, nb::handle offset) {
  const auto seeds = place.per_row<std::uint64_t>(seed, "seed");
  const auto offsets = place.per_row<std::int64_t>(offset, "offset");
  if (offsets.is_scalar() && offsets[0] < 0)
    fail(Code::invalid_argument, "offset must not be negative, got {}", offsets[0]);
  return {seeds, offsets, seeds.is_one_for_all()};
}

Outputs draw(nb::handle source, bool is_bfloat16, nb::handle gpu, bool probabilities,
             const nb::tuple& filters, std::string_view order, nb::handle indices, nb::handle seed,
             nb::handle offset, bool logprobs) {
  Place place(gpu);
  const MatrixArgument input(source, is_bfloat16, probabilities ? "probs" : "logits", place);
  const DraftSeeds seeds = seeds_of(place, seed, offset);
  SampleOptions options = options_of(place, filters, probabilities);
  options.order = filter_order_named(order);
  options.seed = seeds.seed;
  options.position = seeds.position;
  options.independent_rows = seeds.independent_rows;
  options.logprobs = logprobs;
  if (!indices.is_none()) options.indices = place.span_of<const std::int64_t>(indices);
  const Matrix& matrix = input.matrix();
  Outputs out(matrix, options, 0, input.is_single_row() && indices.is_none(), place);
  options.launch = place.launch(workspace_bytes(matrix, options));
  {
    const nb::gil_scoped_release released;
    sample(matrix, options, out.fields_beside(matrix));
  }
  return out;
}

// `out` is a new, dense array of the input's shape.
void filter(nb::handle source, bool is_bfloat16, nb::handle gpu, bool probabilities,
            const nb::tuple& filters, bool to_logits, nb::handle out, bool out_is_bfloat16) {
  Place place(gpu);
  const MatrixArgument input(source, is_bfloat16, probabilities ? "probs" : "logits", place);
  const MatrixArgument output(out, out_is_bfloat16, "out", place);
  const Matrix& from = input.matrix();
  const Matrix& to = output.matrix();
  if (to.rows != from.rows || to.columns != from.columns ||
      (to.rows > 1 && to.row_stride != to.columns) || to.device != from.device) {
    fail(Code::invalid_argument, "out must be a dense [{}, {}] array beside the input", from.rows,
         from.columns);
  }
  SampleOptions options = options_of(place, filters, probabilities);
  options.launch = place.launch(workspace_bytes(from, options));
  const nb::gil_scoped_release released;
  (to_logits ? kept_logits : kept_probabilities)(from, options,
                                                 {const_cast<void*>(to.data), to.dtype});
}

// The last three are dense arrays of int32.
void verify(nb::handle draft, bool draft_is_bfloat16, nb::handle tokens, nb::handle target,
            bool target_is_bfloat16, nb::handle gpu, nb::handle seed, nb::handle offset,
            nb::handle chains, nb::handle accepted, nb::handle emitted) {
  Place place(gpu);
  const MatrixArgument draft_rows(draft, draft_is_bfloat16, "draft_probs", place);
  const MatrixArgument target_rows(target, target_is_bfloat16, "target_probs", place);
  const DraftSeeds seeds = seeds_of(place, seed, offset);
  const Verdicts out{place.span_of<std::int32_t>(chains), place.span_of<std::int32_t>(accepted),
                     place.span_of<std::int32_t>(emitted)};
  const DenseArray ids = place.hold(tokens);
  const Drafts drafts{static_cast<std::int64_t>(ids.shape[0]),
                      static_cast<std::int64_t>(ids.shape[1]), ids.as<const std::int64_t>(),
                      draft_rows.matrix(), target_rows.matrix()};
  const Launch launch = place.launch(workspace_bytes(drafts));
  const nb::gil_scoped_release released;
  verify_drafts(drafts, seeds, out, launch);
}

}  // namespace

void bind_ops(nb::module_& module) {
  using namespace nb::literals;
  module.def("draw", draw, "source"_a.none(), "is_bfloat16"_a, "gpu"_a.none(), "probabilities"_a,
             "filters"_a, "order"_a, "indices"_a.none(), "seed"_a, "offset"_a, "logprobs"_a);
  const nb::arg any;
  const auto gpu = nb::arg().none();
  module.def("filter_rows", filter, any, any, gpu, any, any, any, any, any);
  module.def("verify_drafts", verify, any, any, any, any, any, gpu, any, any, any, any, any);
}

}  // namespace rollcast::python
