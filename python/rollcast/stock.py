"""checkpoint-engine's own protocol, for fleets in which one side still runs it.

The server asks and the worker answers, with nothing or with an error's text. The questions are
pickles: a handle to a shared buffer; for each bucket, a list of where its tensors lie there; None,
to let go of the buffer; and None, to run the post hook. An exception ends the update early.

Only this module reads pickles, and it is imported only for users who have asked for it.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import torch
import torch.multiprocessing
import zmq

from rollcast._loader import STOCK_ADDRESS, Loader, serve_update
from rollcast.errors import InvalidInputError, OperationError, describe

if TYPE_CHECKING:
    from rollcast._loader import Weights

    Handles = list[tuple[str, str]]
    Request = Callable[[Handles], object]

_ALIGNMENT_BYTES = 256
_LARGEST_MESSAGE_BYTES = 256 << 20
_SMALLEST_BUFFER_BYTES = 16 << 20
_POLL_MILLISECONDS = 50
_FIRST_WORD_SECONDS = 60.0
_FAREWELL_SECONDS = 5.0
_DEVICE_ARGUMENT = 6  # Of the functions that rebuild an accelerator's tensor.

_ALLOWED = {
    "builtins": {"RuntimeError"},
    "torch": {"Size", "Tensor"},
    "torch.storage": {"TypedStorage", "UntypedStorage"},
    "torch.multiprocessing.reductions": {
        "rebuild_cuda_tensor",
        "rebuild_storage_filename",
        "rebuild_tensor",
        "rebuild_typed_storage",
    },
    "torch_npu.multiprocessing.reductions": {"rebuild_npu_tensor"},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not is_dtype and name not in _ALLOWED.get(module, ()):
            raise InvalidInputError(f"{f'{module}.{name}'!r} is not on the allow-list")
        return getattr(importlib.import_module(module), name)


def _unpickle(message: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(message)).load()
    except Exception as error:  # A broken pickle can raise anything.
        raise InvalidInputError(f"cannot read checkpoint-engine's message: {error}") from error


class _Link(contextlib.ExitStack):
    """A socket whose waits end when time runs out or the peer leaves."""

    def __init__(self, kind: int, peer: str, timeout: float) -> None:
        super().__init__()
        self.timeout, self._peer = timeout, peer
        self.check: Callable[[], object] = lambda: None
        context = self.enter_context(zmq.Context[zmq.Socket[bytes]]())
        self.socket = self.enter_context(context.socket(kind))
        self.socket.linger = 1000
        self.socket.maxmsgsize = _LARGEST_MESSAGE_BYTES
        self._departures = self.enter_context(
            self.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        )

    def send(self, message: bytes) -> None:
        self._await(zmq.POLLOUT)
        self.socket.send(message)

    def receive(self) -> bytes:
        self._await(zmq.POLLIN)
        frame = self.socket.recv(copy=False)
        user = int(str(frame.get("Peer-Address")).split(":")[-3])
        if user not in (0, os.geteuid()):  # Anyone can take an abstract address, or dial it.
            raise OperationError(f"{self._peer} runs as user {user}, not as this one or as root")
        return frame.bytes

    def _await(self, event: int) -> None:
        deadline = time.monotonic() + self.timeout
        while True:
            has_left = self._departures.poll(0)  # First, so that its last words are still heard.
            if self.socket.poll(_POLL_MILLISECONDS, event):
                return
            self.check()
            if has_left:
                raise OperationError(f"{self._peer} has left; its log should say why")
            if time.monotonic() > deadline:
                raise OperationError(f"{self._peer} was silent for {self.timeout} s")


# Our worker, fed by their server.


def receive(address: str, loader: Loader, device: str, timeout: float) -> None:
    """Serves one update from checkpoint-engine's parameter server."""
    with _Link(zmq.REP, "checkpoint-engine's server", min(timeout, _FIRST_WORD_SECONDS)) as link:
        link.socket.connect(address)
        session = _Session(loader, torch.device(device))
        try:
            # Their server has no timeouts, and overlooks some errors: answer until it stops asking.
            while not session.is_over:
                link.send(session.answer(link.receive()))
                link.timeout = timeout
        except OperationError as error:
            session.failure = session.failure or error
        finally:
            session.close()
        if session.failure is not None:
            raise session.failure


class _Session:
    def __init__(self, loader: Loader, device: torch.device) -> None:
        self.failure: Exception | None = None
        self._loader, self._device = loader, device
        self._buffer: torch.Tensor | None = None
        self._nones_to_come = 2
        self._needs_abort = self._has_written = False

    @property
    def is_over(self) -> bool:
        return self._nones_to_come == 0

    def answer(self, message: bytes) -> bytes:
        try:
            self._obey(_unpickle(message))
        except Exception as error:
            self.failure = self.failure or error
        return b"" if self.failure is None else describe(self.failure).encode()

    def close(self) -> None:
        if self._needs_abort:
            self._loader.abort(self._has_written)

    def _obey(self, question: object) -> None:
        if isinstance(question, Exception):
            self._nones_to_come = 0
            raise OperationError(f"checkpoint-engine's server gave up: {question}")
        if question is None:
            self._nones_to_come -= 1
            self._buffer = None
        if self.failure is not None:
            return
        if isinstance(question, tuple) and not self._needs_abort:
            self._buffer = _open_buffer(question, self._device)
            self._loader.check("", len(self._buffer))
            self._loader.begin()
            self._needs_abort = True
        elif isinstance(question, list) and self._buffer is not None:
            # Copies, since the buffer is used again and a loader may keep what it gets.
            weights = [(item["name"], _view(self._buffer, item).clone()) for item in question]
            torch.get_device_module(self._buffer.device).synchronize()
            self._has_written = True
            self._loader.write(weights)
        elif question is not None or not self._needs_abort:
            raise InvalidInputError(f"checkpoint-engine sent a {type(question).__name__} too soon")
        elif self.is_over:
            self._loader.commit()
            self._needs_abort = False


def _open_buffer(handle: tuple[Any, ...], device: torch.device) -> torch.Tensor:
    rebuild, arguments = handle[0], list(handle[1])
    if len(arguments) > _DEVICE_ARGUMENT:  # Two processes may number their devices differently.
        arguments[_DEVICE_ARGUMENT] = device.index
    buffer = rebuild(*arguments)
    if not isinstance(buffer, torch.Tensor) or buffer.dtype != torch.uint8 or buffer.ndim != 1:
        raise InvalidInputError("checkpoint-engine's buffer is not a vector of bytes")
    return buffer


def _view(buffer: torch.Tensor, item: dict[str, Any]) -> torch.Tensor:
    start, dtype, shape = item["offset"], item["dtype"], tuple(item["shape"])
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= start <= start + size <= len(buffer):
        raise InvalidInputError(f"tensor {item['name']!r} lies outside checkpoint-engine's buffer")
    view: torch.Tensor = buffer[start : start + size].view(dtype).view(shape)
    return view


# Our server, feeding their worker.


@contextlib.contextmanager
def relaying(req_func: Request, device: str, rank: int, timeout: float) -> Iterator[Request]:
    """A request that is the rank's own worker, and passes what it gets on to theirs."""
    relays: list[Future[object]] = []

    def relay(handles: Handles) -> None:
        theirs = [(key, STOCK_ADDRESS + address.partition("@")[2]) for key, address in handles]
        with _Link(zmq.REQ, "checkpoint-engine's worker", timeout) as link:
            link.socket.bind(theirs[rank][1])
            requested = _in_background(lambda: req_func(theirs))
            link.check = lambda: requested.done() and requested.result()
            loader = _Relay(link, torch.device(device))
            try:
                serve_update(handles[rank][1], loader, device, timeout=timeout)
            except BaseException:
                loader.dismiss()
                raise
        requested.result(timeout)

    def request(handles: Handles) -> None:
        relays.append(_in_background(lambda: relay(handles)))
        relays[0].result()

    try:
        yield request
    finally:
        wait(relays, _FAREWELL_SECONDS)  # Their worker waits for ever unless it is dismissed.


class _Relay(Loader):
    def __init__(self, link: _Link, device: torch.device) -> None:
        self._link, self._device = link, device
        self._buffer = torch.empty(0)
        self._is_answer_due = self._is_connected = False

    def check(self, version: str, largest_bytes: int) -> bool:
        size = max(largest_bytes, _SMALLEST_BUFFER_BYTES)
        self._buffer = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._ask(_pickled_handle(self._buffer))
        self._is_connected = True
        return True

    def write(self, weights: Weights) -> None:
        items: list[dict[str, Any]] = []
        offset = 0
        for name, tensor in weights:
            if offset + tensor.nbytes > len(self._buffer):
                self._hand_over(items)
                items, offset = [], 0
            item = {"name": name, "dtype": tensor.dtype, "shape": tensor.shape, "offset": offset}
            _view(self._buffer, item).copy_(tensor)
            items.append(item)
            offset += -(-tensor.nbytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        self._hand_over(items)

    def commit(self) -> None:
        self._ask(pickle.dumps(None))
        self._buffer = torch.empty(0)
        self._ask(pickle.dumps(None))

    def dismiss(self) -> None:
        last_words = pickle.dumps(RuntimeError("the update has failed"))
        with contextlib.suppress(Exception):  # It may have gone, or never have come.
            if self._is_answer_due:
                self._link.receive()
            self._link.send(last_words)
            if not self._is_connected:  # In place of a handle they are an error, which it reports.
                self._link.receive()
                self._link.send(last_words)

    def _hand_over(self, items: list[dict[str, Any]]) -> None:
        torch.get_device_module(self._device).synchronize()
        self._ask(pickle.dumps(items))

    def _ask(self, question: bytes) -> None:
        self._link.send(question)
        self._is_answer_due = True
        failure = self._link.receive()
        self._is_answer_due = False
        if failure:
            text = failure.decode(errors="replace").strip()
            raise OperationError(f"checkpoint-engine's worker failed: {text[-2000:]}")


def _pickled_handle(buffer: torch.Tensor) -> bytes:
    """Host memory goes by name: descriptors can pass only within a family of processes."""
    sharing: Any = torch.multiprocessing  # It has no annotations.
    strategy = sharing.get_sharing_strategy()
    sharing.set_sharing_strategy("file_system")
    try:
        return bytes(ForkingPickler.dumps(sharing.reductions.reduce_tensor(buffer)))
    finally:
        sharing.set_sharing_strategy(strategy)


def _in_background(call: Callable[[], object]) -> Future[object]:
    """On a thread that cannot keep the process alive."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
