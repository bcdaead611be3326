"""The connection to checkpoint-engine's server or worker."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

import zmq

from rollcast.errors import OperationError

_LARGEST_MESSAGE_BYTES = 256 << 20
_POLL_MILLISECONDS = 50


class Link(contextlib.ExitStack):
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
