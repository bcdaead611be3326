"""Has an engine's ranks agree on whether a step failed, since it hears from only one of them.

What can fail before a rank connects is a step of its own, or the others would wait for that rank.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from rollcast.errors import OperationError, describe

T = TypeVar("T")

_FAILURE_BYTES = 2048


def on_every_rank(groups: Iterable[Any], call: Callable[[], T]) -> T:
    """Raises everywhere if `call` raises anywhere. `groups` are the engine's, one for each axis."""
    try:
        result = call()
    except Exception as error:
        _first_failure(groups, describe(error))
        raise
    if failure := _first_failure(groups, ""):
        raise OperationError(f"on another rank: {failure}")
    return result


def _first_failure(groups: Iterable[Any], own: str) -> str:
    padded = own.encode()[:_FAILURE_BYTES].ljust(_FAILURE_BYTES, b"\0")
    text = torch.frombuffer(bytearray(padded), dtype=torch.uint8)
    for group in groups:
        if group.world_size > 1:
            texts = [torch.empty_like(text) for _ in range(group.world_size)]
            torch.distributed.all_gather(texts, text, group.cpu_group)
            text = next((one for one in texts if one.any()), text)
    return bytes(text.tolist()).rstrip(b"\0").decode(errors="replace")
