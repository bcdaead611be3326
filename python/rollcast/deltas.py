"""Lossless deltas between two checkpoints, as files."""

from __future__ import annotations

import os
from dataclasses import dataclass

from rollcast import _core
from rollcast.errors import InvalidInputError

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class DeltaReport:
    """What a delta leads from and to, and how large it is."""

    base: str  # A digest of the old tensors. It does not depend on their sharding.
    result: str
    tensors: int
    bytes: int  # Of the new files.
    delta_bytes: int
    whole_bytes: int  # The part of those that is carried as it is.


def _text(path: StrPath) -> str:
    if "\0" in (text := os.fsdecode(path)):
        raise InvalidInputError(f"the path {text!r} has a NUL character")
    return text


def diff(old: StrPath, new: StrPath, output: StrPath) -> DeltaReport:
    """Writes what changed between two safetensors files or folders. `output` must not exist."""
    return DeltaReport(*_core.diff(_text(old), _text(new), _text(output)))


def patch(old: StrPath, delta: StrPath, output: StrPath) -> DeltaReport:
    """Restores the new file or folder, byte for byte. `output` must not exist."""
    return DeltaReport(*_core.patch(_text(old), _text(delta), _text(output)))
