"""The sampling functions of `flashinfer.sampling` and `sgl_kernel`, for tensors and NumPy arrays.

Names, argument order, defaults and return types are FlashInfer's. Every function finds its cutoff
by the same code as `rollcast.sample`, so ties at the cutoff all stay. Arguments that they share:

    top_k, top_p, min_p: A scalar, or one value for each input row. With `indices`, one for each
        output also works if that length differs from the number of rows.
    temperature: A scalar, or one value for each output.
    indices: The input row that each output draws from. The tokens then have its dtype.
    seed, offset: A scalar, or one value for each output. Under one seed, outputs draw
        independently; with a seed of its own, an output does not depend on its place in the batch.
    generator: torch's or NumPy's. Without a `seed`, one is drawn from it, or else from torch's
        default generator if torch is imported, so that `torch.manual_seed` repeats the tokens.
    check_nan: Raises if the input holds a NaN. On a GPU, this alone waits for the device.
    return_valid: Also returns which rows had a distribution. The others give token 0.
    deterministic, is_deterministic, batch_invariant, enable_pdl, top_k_max: Accepted, and change
        nothing: results are always exact and repeatable.
"""

from typing import Any, TypeAlias

import numpy as np

from rollcast import _core
from rollcast._arrays import borrow, ids, name_of_dtype
from rollcast._ops_support import Filters, Randomness, draw, filtered, into, tokens_of
from rollcast.errors import InvalidInputError

Array: TypeAlias = Any
Setting: TypeAlias = Any

__all__ = [
    "chain_speculative_sampling",
    "min_p_sampling_from_probs",
    "sampling_from_logits",
    "sampling_from_probs",
    "softmax",
    "top_k_mask_logits",
    "top_k_renorm_prob",
    "top_k_renorm_probs",
    "top_k_sampling_from_probs",
    "top_k_top_p_sampling_from_logits",
    "top_k_top_p_sampling_from_probs",
    "top_p_renorm_prob",
    "top_p_renorm_probs",
    "top_p_sampling_from_probs",
]


def softmax(
    logits: Array,
    temperature: Setting | None = None,
    enable_pdl: bool | None = None,
    *,
    batch_invariant: bool = False,
    out_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Probabilities in float32; with `batch_invariant`, as in FlashInfer, in the input's dtype."""
    default = None if batch_invariant else "float32"
    dtype = default if out_dtype is None else name_of_dtype(out_dtype)
    return into(out, filtered(logits, Filters(temperature), dtype, probabilities=False))


def top_p_renorm_probs(probs: Array, top_p: Setting, is_deterministic: bool = False) -> Array:
    """What top-p keeps, rescaled to sum to 1, in float32."""
    return filtered(probs, Filters(top_p=top_p), "float32", probabilities=True)


def top_k_renorm_probs(probs: Array, top_k: Setting, is_deterministic: bool = False) -> Array:
    """What top-k keeps, rescaled to sum to 1, in the input's dtype."""
    return filtered(probs, Filters(top_k=top_k), None, probabilities=True)


top_p_renorm_prob = top_p_renorm_probs
top_k_renorm_prob = top_k_renorm_probs


def top_k_mask_logits(logits: Array, top_k: Setting) -> Array:
    """The logits that top-k keeps, and -inf for the rest."""
    return filtered(logits, Filters(top_k=top_k), None, probabilities=False, to_logits=True)


def sampling_from_logits(
    logits: Array,
    indices: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    *,
    batch_invariant: bool = False,
    temperature: Setting | None = None,
    return_logprob: bool = False,
    out: Array | None = None,
    logprob_out: Array | None = None,
) -> Any:
    """Draws a token from each row of logits. With `return_logprob`, also returns its logprob."""
    return top_k_top_p_sampling_from_logits(
        logits,
        0,
        1.0,
        indices,
        generator=generator,
        check_nan=check_nan,
        seed=seed,
        offset=offset,
        temperature=temperature,
        return_logprob=return_logprob,
        out=out,
        logprob_out=logprob_out,
    )


def top_k_top_p_sampling_from_logits(
    logits: Array,
    top_k: Setting,
    top_p: Setting,
    indices: Array | None = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    temperature: Setting | None = None,
    return_logprob: bool = False,
    return_kept_logprob: bool = False,
    out: Array | None = None,
    logprob_out: Array | None = None,
    kept_logprob_out: Array | None = None,
) -> Any:
    """Draws from what both filters keep. Logprobs that are asked for follow the tokens."""
    return_logprob = return_logprob or logprob_out is not None
    result = draw(
        logits,
        Filters(temperature, top_k, top_p),
        indices,
        Randomness(generator, seed, offset),
        check_nan,
        probabilities=False,
        order=filter_apply_order,
        logprobs=return_logprob,
    )
    values = [into(out, result.tokens)]
    if return_logprob:
        values.append(into(logprob_out, result.logprobs, "logprob_out"))
    if return_kept_logprob or kept_logprob_out is not None:
        values.append(into(kept_logprob_out, result.kept_logprobs, "kept_logprob_out"))
    return values[0] if len(values) == 1 else tuple(values)


def sampling_from_probs(
    probs: Array,
    indices: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Draws a token from each row of probabilities, which need not sum to 1."""
    result = draw(probs, Filters(), indices, Randomness(generator, seed, offset), check_nan)
    return tokens_of(result, return_valid, out)


def top_p_sampling_from_probs(
    probs: Array,
    top_p: Setting,
    indices: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Draws from the tokens that have less than `top_p` of the mass above them."""
    result = draw(
        probs, Filters(top_p=top_p), indices, Randomness(generator, seed, offset), check_nan
    )
    return tokens_of(result, return_valid, out)


def top_k_sampling_from_probs(
    probs: Array,
    top_k: Setting,
    indices: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Draws from the tokens that have fewer than `top_k` above them."""
    result = draw(
        probs, Filters(top_k=top_k), indices, Randomness(generator, seed, offset), check_nan
    )
    return tokens_of(result, return_valid, out)


def min_p_sampling_from_probs(
    probs: Array,
    min_p: Setting,
    indices: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Draws from the tokens that are at least `min_p` times as likely as the likeliest."""
    result = draw(
        probs, Filters(min_p=min_p), indices, Randomness(generator, seed, offset), check_nan
    )
    return tokens_of(result, return_valid, out)


def top_k_top_p_sampling_from_probs(
    probs: Array,
    top_k: Setting,
    top_p: Setting,
    indices: Array | None = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Any = None,
    check_nan: bool = False,
    seed: Setting | None = None,
    offset: Setting | None = None,
    return_valid: bool = False,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Draws from what both filters keep. In "joint" order, `top_p` is a share of the whole row."""
    result = draw(
        probs,
        Filters(top_k=top_k, top_p=top_p),
        indices,
        Randomness(generator, seed, offset),
        check_nan,
        order=filter_apply_order,
    )
    return tokens_of(result, return_valid, out)


def chain_speculative_sampling(
    draft_probs: Array,
    draft_token_ids: Array,
    target_probs: Array,
    maybe_output_accepted_token_num: Array | None = None,
    maybe_output_emitted_draft_token_num: Array | None = None,
    deterministic: bool = True,
    generator: Any = None,
    seed: Setting | None = None,
    offset: Setting | None = None,
) -> tuple[Array, Array, Array]:
    """Verifies [batch, n] draft tokens, so that the output follows the target's probabilities.

    Both sets of probabilities must be normalized.

    Returns [batch, n + 1] tokens padded with -1, how many drafts would pass if each were judged
    alone, and how many were emitted. The counts are added to the two arrays, if they are given.
    """
    gpu = borrow(draft_probs)[2]
    drafts = ids(draft_token_ids, "draft_token_ids", 2, gpu)
    shapes = [list(np.shape(array)) for array in (draft_probs, draft_token_ids, target_probs)]
    batch, length, vocab = shapes[0] if len(shapes[0]) == 3 else (-1, -1, -1)
    if shapes[1:] != [[batch, length], [batch, length + 1, vocab]]:
        expected = "[batch, n, vocab], [batch, n] and [batch, n + 1, vocab]"
        raise InvalidInputError(f"the first three arguments must be {expected}, got {shapes}")
    if not hasattr(draft_probs, "reshape") or not hasattr(target_probs, "reshape"):
        raise InvalidInputError("draft_probs and target_probs must be tensors or NumPy arrays")
    draft, draft_is_bfloat16, _, wrap = borrow(draft_probs.reshape(batch * length, vocab))
    target, target_is_bfloat16, beside, _ = borrow(
        target_probs.reshape(batch * (length + 1), vocab)
    )
    if beside is not gpu:
        raise InvalidInputError("draft_probs and target_probs must be on one device")
    sizes = ((batch, length + 1), (batch,), (batch,))
    tokens, *counts = (gpu.empty(s, "int32") if gpu else wrap(np.empty(s, np.int32)) for s in sizes)
    randomness = Randomness(generator, seed, offset).native(gpu)
    outputs = borrow(tokens)[0], borrow(counts[0])[0], borrow(counts[1])[0]
    _core.verify_drafts(
        draft, draft_is_bfloat16, drafts, target, target_is_bfloat16, gpu, *randomness, *outputs
    )
    totals = (maybe_output_accepted_token_num, maybe_output_emitted_draft_token_num)
    accepted, emitted = (
        count if total is None else into(total, total + count, "a count")
        for total, count in zip(totals, counts, strict=True)
    )
    return tokens, accepted, emitted
