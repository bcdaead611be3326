"""Turns FlashInfer's conventions into calls of the extension."""

import operator
import secrets
import sys
from typing import Any, NamedTuple

import numpy as np

from rollcast import _core
from rollcast._arrays import borrow, dtype_name, empty, ids, setting
from rollcast._gpu import Gpu
from rollcast.errors import InvalidInputError
from rollcast.sampling import SampleResult


class Filters(NamedTuple):
    temperature: Any = None
    top_k: Any = 0
    top_p: Any = 1.0
    min_p: Any = 0.0

    def native(self, gpu: Gpu | None) -> tuple[object, ...]:
        temperature = 1.0 if self.temperature is None else self.temperature
        return (
            setting(temperature, "temperature", np.float32, gpu, spread=True),
            setting(self.top_k, "top_k", np.int64, gpu, spread=True),
            setting(self.top_p, "top_p", np.float32, gpu, spread=True),
            setting(self.min_p, "min_p", np.float32, gpu, spread=True),
        )


class Randomness(NamedTuple):
    generator: Any
    seed: Any
    offset: Any

    def native(self, gpu: Gpu | None) -> tuple[object, object]:
        seed = _next_seed(self.generator, gpu) if self.seed is None else self.seed
        offset = 0 if self.offset is None else self.offset
        return (
            setting(seed, "seed", np.uint64, gpu, spread=True),
            setting(offset, "offset", np.int64, gpu, spread=True),
        )


def _next_seed(generator: Any, gpu: Gpu | None) -> Any:
    if isinstance(generator, np.random.Generator):
        return int(generator.integers(2**63))
    torch = sys.modules.get("torch")
    if generator is not None and (torch is None or not isinstance(generator, torch.Generator)):
        kind = type(generator).__name__
        raise InvalidInputError(f"generator must be torch's or NumPy's Generator, got {kind}")
    if torch is None:
        return secrets.randbits(64)
    if gpu is not None and (generator is None or generator.device.type != "cpu"):
        return gpu.fresh_seed(generator)
    return operator.index(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))


def _has_nan(rows: Any) -> bool:
    values = rows if hasattr(rows, "any") else np.from_dlpack(rows)
    return bool((values != values).any())


def draw(
    rows: Any,
    filters: Filters,
    indices: Any,
    randomness: Randomness,
    check_nan: bool,
    *,
    probabilities: bool = True,
    order: str = "joint",
    logprobs: bool = False,
) -> SampleResult:
    """Its tokens have the dtype of `indices`, if there are any."""
    if order not in ("top_k_first", "joint"):
        expected = "'top_k_first' or 'joint'"
        raise InvalidInputError(f"filter_apply_order must be {expected}, got {order!r}")
    source, is_bfloat16, gpu, wrap = borrow(rows)
    outputs = _core.draw(
        source,
        is_bfloat16,
        gpu,
        probabilities,
        filters.native(gpu),
        order,
        None if indices is None else ids(indices, "indices", 1, gpu),
        *randomness.native(gpu),
        bool(logprobs),
    )
    result = SampleResult(outputs, wrap)
    # A NaN makes its row not valid, so the slow search is needed only if one is, or went unread.
    if check_nan and (indices is not None or not result.valid.all()) and _has_nan(rows):
        raise InvalidInputError(f"{'probs' if probabilities else 'logits'} contains NaN")
    if dtype_name(indices) == "int64":
        tokens = outputs.view("tokens", False)
        result.__dict__["tokens"] = (
            wrap(tokens).long() if gpu else wrap(np.asarray(tokens, np.int64))
        )
    return result


def filtered(
    rows: Any, filters: Filters, dtype: str | None, *, probabilities: bool, to_logits: bool = False
) -> Any:
    """Whole rows of probabilities or logits, in `dtype` or else in the input's."""
    source, is_bfloat16, gpu, _ = borrow(rows)
    out = empty(rows, dtype or dtype_name(rows))
    _core.filter_rows(
        source, is_bfloat16, gpu, probabilities, filters.native(gpu), to_logits, *borrow(out)[:2]
    )
    return out


def into(out: Any, values: Any, name: str = "out") -> Any:
    """Returns `values`, in the caller's own array if there is one."""
    if out is None:
        return values
    found, needed = ((list(np.shape(a)), dtype_name(a)) for a in (out, values))
    if found != needed:
        raise InvalidInputError(f"{name} must have shape and dtype {needed}, got {found}")
    if not getattr(values, "is_cpu", True) and getattr(out, "device", None) != values.device:
        raise InvalidInputError(f"{name} must be on {values.device}, beside the input")
    out[...] = values
    return out


def tokens_of(result: SampleResult, return_valid: bool, out: Any) -> Any:
    tokens = into(out, result.tokens)
    return (tokens, result.valid) if return_valid else tokens
