#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "outputs.h"

namespace rollcast::python {
namespace {

nb::object sample_into(nb::handle logits, bool is_bfloat16, nb::handle temperature,
                       nb::handle top_k, nb::handle top_p, nb::handle min_p, nb::handle seed,
                       nb::handle position, nb::handle order, bool logprobs,
                       nb::handle top_logprobs,
                       const std::optional<Vector<std::int64_t>>& token_ids, nb::handle mask_cap,
                       nb::handle vocab_size, nb::handle backend, nb::object out) {
  const MatrixArgument input(logits, is_bfloat16, "logits");
  const Matrix& matrix = input.matrix();
  SampleOptions options{
      .temperature = per_row<float>(temperature, "temperature"),
      .top_k = per_row<std::int64_t>(top_k, "top_k"),
      .top_p = per_row<float>(top_p, "top_p"),
      .min_p = per_row<float>(min_p, "min_p"),
      .position = per_row<std::int64_t>(position, "position"),
      .order = filter_order_named(text(order, "order")),
      .logprobs = logprobs,
      .top_logprobs = integer(top_logprobs, "top_logprobs"),
      .mask_cap = integer(mask_cap, "mask_cap"),
      .backend = choose_sampling_backend(text(backend, "backend"), matrix.device)};
  if (!seed.is_none()) options.seed = per_row<std::uint64_t>(seed, "seed");
  if (!vocab_size.is_none()) options.vocab_size = integer(vocab_size, "vocab_size");
  if (token_ids) {
    options.token_ids = {token_ids->data(), token_ids->size()};
    options.token_ids_per_row = token_ids->ndim() == 2;
    if (options.token_ids_per_row && std::cmp_not_equal(token_ids->shape(0), matrix.rows)) {
      fail(Code::invalid_argument, "token_ids has {} rows, and logits has {}", token_ids->shape(0),
           matrix.rows);
    }
  }
  if (out.is_none())
    out = nb::cast(Outputs(matrix, options,
                           token_ids && token_ids->ndim() > 0
                               ? token_ids->shape(token_ids->ndim() - 1)
                               : options.token_ids.size(),
                           input.is_single_row()));
  const SampleOutput& fields = nb::cast<const Outputs&>(out).fields();
  {
    const nb::gil_scoped_release released;
    sample(matrix, options, fields);
  }
  return out;
}

}  // namespace

void bind_sampling(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Outputs>(module, "Outputs").def("view", &Outputs::view, "name"_a, "is_list"_a);
  module.def("sample", sample_into, "logits"_a.none(), "is_bfloat16"_a, "temperature"_a, "top_k"_a,
             "top_p"_a, "min_p"_a, "seed"_a.none(), "position"_a, "order"_a.none(), "logprobs"_a,
             "top_logprobs"_a.none(), "token_ids"_a.none(), "mask_cap"_a.none(),
             "vocab_size"_a.none(), "backend"_a.none(), "out"_a.none());
}

}  // namespace rollcast::python
