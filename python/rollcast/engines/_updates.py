"""What every engine's worker needs before an update: its address, and a guide to its model."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollcast import _core
from rollcast._switches import is_on
from rollcast.errors import Error, InvalidInputError

MIXED = "a failed update has left the weights mixed, until Rollcast sends a whole one"

_log = logging.getLogger(__name__)


def address_for(device: str, handles: Mapping[str, str]) -> str:
    if not isinstance(handles, Mapping):
        raise InvalidInputError(f"zmq_handles must map device keys to addresses, got {handles!r}")
    key = _core.device_key(device)
    if key not in handles:
        raise InvalidInputError(
            f"this worker's device is {key!r}, and the parameter server has addresses for "
            f"{list(handles)}; it must run on this host, and feed every worker"
        )
    return handles[key]


def guide_for(model: str, config: Any, *, whole_layers: bool) -> _core.Guide | None:
    """From the checkpoint that the engine was started with, if that is in safetensors and here."""
    if is_on("ROLLCAST_ANY_TENSORS"):
        return None
    is_tied = bool(getattr(config.hf_config, "tie_word_embeddings", False))
    return _read_guide(model, config.revision, is_tied, whole_layers)


@functools.cache
def _read_guide(
    model: str, revision: str | None, is_tied: bool, whole_layers: bool
) -> _core.Guide | None:
    from huggingface_hub import try_to_load_from_cache  # noqa: PLC0415 - only engines have need.

    optional = ["rotary_emb.inv_freq", *(["lm_head.weight"] if is_tied else [])]
    try:
        folder = Path(model)
        if not folder.exists():
            config = try_to_load_from_cache(model, "config.json", revision=revision)
            folder = Path(config).parent if isinstance(config, str) else folder
        return _core.Guide(folder, optional, whole_layers)
    except (Error, OSError, ValueError) as error:
        _log.warning("Rollcast cannot check updates against %r: %s", model, error)
        return None
