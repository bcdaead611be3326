"""Turns a Hugging Face hub id into a local folder."""

import json
import os
import re
from pathlib import Path

from rollcast.errors import Error

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_DESCRIPTIONS = [
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
_INDEX = "model.safetensors.index.json"


def is_hub_id(name: str) -> bool:
    """Anything that is, or is plainly meant as, a local path is left alone."""
    if name.endswith((".safetensors", ".json")) or not _HUB_ID.fullmatch(name):
        return False
    # With a folder "out" here, "out/step-100" is a checkpoint that is not written yet.
    return not os.path.lexists(name.partition("/")[0])


def download(hub_id: str, *, weights: bool) -> str:
    """Fetches only what Rollcast reads: a repository often has its weights in several formats."""
    from huggingface_hub import snapshot_download  # noqa: PLC0415 - slow, and rarely needed.

    try:
        files = [*_DESCRIPTIONS, _INDEX, "model.safetensors"] if weights else _DESCRIPTIONS
        folder = snapshot_download(hub_id, allow_patterns=files)
        if weights and (index := Path(folder, _INDEX)).exists():
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            revision = Path(folder).name
            snapshot_download(hub_id, revision=revision, allow_patterns=sorted(shards))
    except Exception as error:  # The hub's errors, and its HTTP client's, share no other base.
        reason = " ".join(str(error).split())[:300]
        raise Error(
            f"{hub_id!r} is not a local path, and the Hugging Face hub did not give it: {reason}"
        ) from error
    return folder
