"""The easy way for a trainer to put its weights into running engines."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rollcast import _core
from rollcast._devices import current
from rollcast._kept import Kept
from rollcast._tensors import NamedTensors, Transform, batches
from rollcast.errors import InvalidInputError

PerEngine = str | Sequence[str] | Mapping[str, str | Sequence[str]]

_KEY_VARIABLE = "SGLANG_ADMIN_API_KEY"


@dataclass(frozen=True)
class UpdateReport:
    """What an update moved, and where its time went."""

    tensors: int
    bytes: int
    network_bytes: int  # What all ranks together fetched from other hosts.
    saved_bytes: int  # How much more that would have been without deltas.
    transport: str  # "zmq", "ucx" or a collective's name, if they fetched any.
    delivery: str  # To this rank's workers: "host", "direct" to their devices, or "broadcast".
    stages: int  # How many of its steps overlapped.
    seconds: float
    pause_seconds: float  # From the first write to the commit.
    phase_seconds: dict[str, float]
    weight_version: str = ""


def seconds_in(timeout: timedelta | float) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def _strings(value: object, what: str) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise InvalidInputError(f"{what} must be a str or a list of them, got {value!r}")
    return list(items)


def _for_each(urls: list[str], given: PerEngine | None, what: str) -> list[list[str]]:
    if not isinstance(given, Mapping):
        given = dict.fromkeys(urls, given or [])
    if unknown := [key for key in given if key not in urls]:
        raise InvalidInputError(f"{what} are given for {unknown}, which are not among {urls}")
    return [_strings(given.get(url, []), what) for url in urls]


def _unless_none(flag: object) -> bool | None:
    return None if flag is None else bool(flag)


class Pusher:
    """Pushes weights to SGLang, vLLM or `rollcast serve`, at one URL or several.

    Keep it between steps: it keeps one copy of the weights' memory, the engines' mappings of it,
    and its connections. `close`, or the end of a `with` block, frees them.

    An engine on another host needs `rollcast ps --listen` there, and the same `token` (by default
    ROLLCAST_TOKEN). `daemons` names them where they are not at the URL's host and the default port:
    "host:port" for each of an engine's hosts, or a dict of those by URL. `api_key` is for the
    control routes (by default SGLANG_ADMIN_API_KEY). `workers` overrides each engine's own count.

    `device` is the kind that the engines run on: by default ROLLCAST_DEVICE, or else this host's
    accelerator. An engine's workers are looked for on the first devices that this process sees.
    If they are elsewhere, `devices` has each one's, as "cuda:4" or by key, or a dict of those
    by URL.

    With `all_ranks`, every rank of a torchrun job makes a Pusher alike and makes the same calls,
    each with its own tensors, DTensors or `Shard`s, and nothing is gathered. Rank 0 listens one
    port above MASTER_PORT.

    `keep_previous`, the default with daemons, keeps a second copy: the last version. That is the
    base of deltas, is restored when a load fails, and is what `rollback` puts back. `deltas` forces
    them on or off; by default they are used where they are faster. Without `stage_first` an
    engine's host needs no room for a copy, and the weights cross the network during the pause.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        daemons: PerEngine | None = None,
        token: str | None = None,
        api_key: str | None = None,
        workers: int | None = None,
        device: object = "auto",
        devices: PerEngine | None = None,
        all_ranks: bool = False,
        keep_previous: bool | None = None,
        stage_first: bool = True,
        deltas: bool | None = None,
    ) -> None:
        key = os.environ.get(_KEY_VARIABLE, "") if api_key is None else api_key
        self._native: _core.Pusher | None
        urls = _strings(url, "the URL")
        lists = _for_each(urls, daemons, "daemons"), _for_each(urls, devices, "devices")
        own = current(str(device)) if str(device).isalpha() else str(device)
        engines = list(zip(urls, *lists, strict=True))
        ways = bool(all_ranks), _unless_none(keep_previous), bool(stage_first), _unless_none(deltas)
        self._native = _core.Pusher(engines, key, workers, own, token, *ways)

    def push(
        self,
        weights: NamedTensors | str | os.PathLike[str],
        *,
        version: str | int | None = None,
        transform: Transform | None = None,
        partial: bool = False,
        timeout: timedelta | float = 300.0,
    ) -> UpdateReport:
        """Stages the weights, then pauses the engines, loads, flushes their caches and resumes.

        `weights` is a checkpoint's path, a state dict, or (name, tensor) pairs from any iterable.
        `transform(name, tensor)` returns what to send in a tensor's place: a pair, several, or
        None. With `partial`, tensors that are not given keep their values. `timeout` is in seconds,
        for each wait. After an UpdateError that is `touched`, the engines do not serve until a
        whole push succeeds.
        """
        name = "" if version is None else str(version)
        if isinstance(weights, str | os.PathLike) and transform is None:
            path, tensors = os.fspath(weights), batches({})
        else:
            path, tensors = None, batches(weights, transform)
        fields = self._open().push(path, tensors, name, bool(partial), seconds_in(timeout))
        return UpdateReport(**fields)

    def rollback(self, *, timeout: timedelta | float = 300.0) -> UpdateReport:
        """Puts back the version before the last push, which is kept until the next push begins."""
        return UpdateReport(**self._open().rollback(seconds_in(timeout)))

    def _open(self) -> _core.Pusher:
        if self._native is None:
            raise InvalidInputError("this Pusher is closed")
        return self._native

    def release(self) -> None:
        """Frees the versions, memory and communicators that are kept. A push takes them anew."""
        if self._native is not None:
            self._native.release()

    def close(self) -> None:
        self._native = None

    def __enter__(self) -> Pusher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_last_pusher: Kept[Pusher] = Kept(most=1)


def push(
    weights: NamedTensors | str | os.PathLike[str],
    url: str | Sequence[str],
    *,
    version: str | int | None = None,
    transform: Transform | None = None,
    partial: bool = False,
    timeout: timedelta | float = 300.0,
    **settings: Any,
) -> UpdateReport:
    """`Pusher(url, **settings).push(...)`, with the last Pusher kept for the next call."""
    prefixes = ("ROLLCAST_", _KEY_VARIABLE)
    environment = [item for item in os.environ.items() if item[0].startswith(prefixes)]
    pusher = _last_pusher.get(repr((url, settings, environment)), lambda: Pusher(url, **settings))
    return pusher.push(
        weights, version=version, transform=transform, partial=partial, timeout=timeout
    )
