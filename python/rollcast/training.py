"""What a trainer needs to score tokens as the sampler drew them. It imports torch when called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rollcast.errors import InvalidInputError

if TYPE_CHECKING:
    from torch import Tensor


def masked_logprobs(
    logits: Tensor,
    tokens: Tensor | Sequence[Any],
    mask_ids: Tensor | Sequence[Any],
    temperature: Tensor | Sequence[Any] | float = 1.0,
) -> Tensor:
    """The logprob of each token over its kept set, with gradients for `logits`.

    `logits` is [..., vocab], and `tokens` and the result are [...]. `mask_ids` is [..., width] and
    padded with -1, as `sample` gives it, or nested lists of any lengths, as a server does. A
    position with an empty mask is padding: its logprob and its gradient are 0. `temperature` is a
    number or broadcasts to [...]. The result is f32, or f64 if the logits are.
    """
    import torch  # noqa: PLC0415 - `import rollcast` needs no torch.

    if not isinstance(logits, torch.Tensor) or not logits.is_floating_point() or logits.ndim == 0:
        raise InvalidInputError("logits must be a floating-point torch tensor, [..., vocab]")
    shape, vocab = tuple(logits.shape[:-1]), logits.shape[-1]
    dtype = torch.promote_types(logits.dtype, torch.float32)
    chosen = _ids(tokens, "tokens", logits)
    is_ragged = isinstance(mask_ids, Sequence)
    kept = _ids(_padded(mask_ids, shape) if is_ragged else mask_ids, "mask_ids", logits)
    if chosen.shape != shape or kept.ndim == 0 or kept.shape[:-1] != shape:
        raise InvalidInputError(
            f"for logits of shape {list(logits.shape)}, tokens must be {list(shape)} and mask_ids "
            f"have one more axis, got {list(chosen.shape)} and {list(kept.shape)}"
        )
    try:
        scale = torch.as_tensor(temperature, dtype=dtype, device=logits.device).broadcast_to(shape)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"temperature does not fit {list(shape)}: {error}") from None

    is_kept = kept >= 0
    is_real = is_kept.any(-1)
    is_stray = is_real & ~((kept == chosen[..., None]) & is_kept).any(-1)
    is_bad_scale = ~(scale.isfinite() & (scale >= 0))
    # One wait for the device, not three.
    faults = torch.stack([is_stray.any(), (kept >= vocab).any(), is_bad_scale.any()]).tolist()
    if faults[0]:
        at = is_stray.nonzero()[0].tolist()
        raise InvalidInputError(
            f"the token at {at} is not in its mask; a mask may have been cut at mask_cap, or "
            "tokens and masks may be a position apart"
        )
    if faults[1]:
        raise InvalidInputError(f"mask_ids has {int(kept.max())}, and the vocabulary is {vocab}")
    if faults[2]:
        raise InvalidInputError("temperature must be finite and not negative")

    scale = scale.masked_fill(scale == 0, 1)[..., None]  # Greedy keeps one token, of logprob 0.
    own = logits.gather(-1, chosen.masked_fill(~is_real, 0)[..., None]).to(dtype)
    others = logits.gather(-1, kept.clamp(min=0)).to(dtype)
    # Padding is replaced before any arithmetic that would pass its NaN on to the gradient.
    gaps = (others - own).masked_fill(~is_kept, 0) / scale
    gaps = gaps.masked_fill(~is_kept & is_real[..., None], -torch.inf)
    return (-gaps.logsumexp(-1)).masked_fill(~is_real, 0)


def _ids(values: object, name: str, logits: Tensor) -> Tensor:
    import torch  # noqa: PLC0415

    try:
        ids = torch.as_tensor(values, device=logits.device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{name} must be an array of ids: {error}") from None
    if ids.numel() > 0 and (ids.is_floating_point() or ids.dtype == torch.bool):
        raise InvalidInputError(f"{name} must be integers, got {ids.dtype}")
    return ids.long()


def _padded(masks: Any, shape: tuple[int, ...]) -> Tensor:
    """Nested lists as an array: -1 fills short masks, and the positions after a short answer."""
    import torch  # noqa: PLC0415

    def leaves(node: Any, index: tuple[int, ...]) -> list[tuple[tuple[int, ...], Any]]:
        axis = len(index)
        size = len(node) if hasattr(node, "__len__") else None
        # Only a batch's answers may be short. Anywhere else, masks have gone missing.
        fewest = 0 if 0 < axis == len(shape) - 1 or axis == len(shape) else shape[axis]
        if size is None or size < fewest or (axis < len(shape) and size > shape[axis]):
            raise InvalidInputError(f"mask_ids does not fit the positions {list(shape)} of logits")
        if axis == len(shape):
            return [(index, node)]
        return [leaf for i, child in enumerate(node) for leaf in leaves(child, (*index, i))]

    found = leaves(masks, ())
    padded = torch.full((*shape, max((len(mask) for _, mask in found), default=0)), -1)
    for index, mask in found:
        padded[index][: len(mask)] = _ids(mask, "mask_ids", padded)
    return padded
