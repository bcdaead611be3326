"""What loads an update into a model, and the call that connects one to a parameter server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from rollcast import _core
from rollcast._devices import synchronize
from rollcast._kept import Kept
from rollcast._switches import is_on
from rollcast._tensors import Arrival, as_torch
from rollcast.errors import UnsupportedError

if TYPE_CHECKING:
    import torch

    Weights = list[tuple[str, torch.Tensor]]

STOCK_ADDRESS = "ipc://@checkpoint-engine-"

_workers: Kept[_core.Worker] = Kept(most=1024)


class Loader(ABC):
    """The calls come in this order. After `begin`, `abort` takes the place of a good `commit`."""

    # After `check`: the offsets and extents that it wants of a tensor, by name and shape, if any.
    select: Callable[[str, list[int]], tuple[list[int], list[int]] | None] | None = None

    def check(self, version: str, largest_bytes: int) -> bool:
        """Raises to refuse. Returns whether the model may take a partial update."""
        return True

    def begin(self) -> None:  # noqa: B027 - optional.
        """Writing starts next."""

    def load(self, bucket: list[Arrival], device: str) -> None:
        """The bytes have arrived. They may be overwritten on return, so no kernel may be left."""
        try:
            self.write(as_torch(bucket, device))
        finally:
            synchronize(device)

    @abstractmethod
    def write(self, weights: Weights) -> None:
        """It may keep the tensors, or write into them. They are on the device, or on the host."""

    @abstractmethod
    def commit(self) -> None: ...

    def abort(self, touched: bool) -> None:  # noqa: B027 - optional.
        """If `touched`, the model may be mixed."""


class _Guided(Loader):
    """Gives a loader its tensors as the guide spells them."""

    def __init__(self, loader: Loader, guide: _core.Guide, *, is_checked: bool) -> None:
        self._loader, self._guide, self._is_checked = loader, guide, is_checked
        self._shapes: list[tuple[str, tuple[int, ...]]] = []
        self._may_be_partial = True

    def check(self, version: str, largest_bytes: int) -> bool:
        self._may_be_partial = self._loader.check(version, largest_bytes)
        return self._may_be_partial

    def begin(self) -> None:
        self._loader.begin()

    def write(self, weights: Weights) -> None:
        spelled: Weights = []
        for name, tensor in weights:
            self._shapes.append((name, tuple(tensor.shape)))
            if parts := self._guide.parts_of(*self._shapes[-1]):
                spelled += zip(parts, tensor.view(len(parts), -1, tensor.shape[-1]), strict=True)
            else:
                spelled.append((name, tensor))
        self._loader.write(spelled)

    def commit(self) -> None:
        if not self._is_checked:
            self._guide.check(self._shapes, self._may_be_partial)
        self._loader.commit()

    def abort(self, touched: bool) -> None:
        self._loader.abort(touched)


def is_stock_address(address: object) -> bool:
    return isinstance(address, str) and address.startswith(STOCK_ADDRESS)


def serve_update(
    address: str,
    loader: Loader,
    device: str,
    guide: _core.Guide | None = None,
    timeout: float = 600.0,
) -> None:
    """Returns once the update is committed. The device's worker keeps its mappings for the next."""
    if guide is not None:  # checkpoint-engine's server sends no names ahead to be checked.
        loader = _Guided(loader, guide, is_checked=not is_stock_address(address))
    if not is_stock_address(address):
        _workers.get(device, lambda: _core.Worker(device)).update(address, loader, guide, timeout)
    elif is_on("ROLLCAST_STOCK_SERVER"):
        from rollcast import stock  # noqa: PLC0415 - it needs torch and pyzmq.

        stock.receive(address, loader, device, timeout)
    else:
        raise UnsupportedError(
            f"{address!r} speaks checkpoint-engine's protocol, which is made of pickles; to accept "
            "it, set ROLLCAST_STOCK_SERVER=1 where the engine runs"
        )
