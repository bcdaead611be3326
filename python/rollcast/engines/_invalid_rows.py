"""Logs the rows that were not valid, without making an engine's step wait for the device."""

from __future__ import annotations

import logging
import threading
import weakref

import numpy as np
import torch

from rollcast import _gpu

# An engine runs a step or two ahead of its device, which is far fewer rows than this.
_RING_ROWS = 1 << 16
_POLL_SECONDS = 1.0


class InvalidRowLog:
    """Steps queue copies of `valid` to the host, where a thread looks for False among them.

    That thread only reads host memory, so it disturbs neither a stream nor a graph capture, and an
    engine's last step before it goes idle is reported too. `add` is for one thread at a time.
    """

    def __init__(self, device: torch.device | str | None, log: logging.Logger) -> None:
        with torch.inference_mode(False):  # Steps run both inside and outside that mode.
            self._count = torch.zeros((), dtype=torch.int32, device=device)
            self._gpu = _gpu.gpu_of(self._count)
            ring = torch.ones(_RING_ROWS, dtype=torch.bool, device="cpu")
            count = torch.zeros((), dtype=torch.int32, device="cpu")
            if self._gpu is not None:
                ring, count = self._gpu.pinned(ring), self._gpu.pinned(count)
        self._ring, self._count_on_host, self._next = ring, count, 0
        self._reader = _Reader(ring, count, log)
        weakref.finalize(self, self._reader.close)  # It also runs at exit.

    def add(self, valid: torch.Tensor) -> None:
        """Queues one copy, behind the call that writes `valid`."""
        rows = valid.shape[0]
        if rows > _RING_ROWS // 4 or (self._gpu is not None and self._gpu.is_capturing()):
            # Each replay of a graph writes to the same place, so it must add to what is there.
            self._count_on_host.copy_(self._count.add_(~valid.all()), non_blocking=True)
            return
        start = self._next if self._next + rows <= _RING_ROWS else 0
        self._next = start + rows
        if self._reader.has_unreported(start, self._next):
            self.report()
        self._ring[start : self._next].copy_(valid, non_blocking=True)

    def report(self) -> None:
        """Logs what has reached the host so far."""
        self._reader.report()


class _Reader:
    """The host's side. It is apart so that its thread does not keep an `InvalidRowLog` alive."""

    def __init__(self, ring: torch.Tensor, count: torch.Tensor, log: logging.Logger) -> None:
        self._ring, self._count, self._log = ring.numpy(), count.numpy(), log
        self._reported_count = 0
        self._lock, self._closed = threading.RLock(), threading.Event()
        threading.Thread(target=self._poll, name="rollcast-invalid-rows", daemon=True).start()

    def has_unreported(self, start: int, end: int) -> bool:
        return 0 in self._ring[start:end].tobytes()

    def report(self) -> None:
        with self._lock:
            places, count = np.flatnonzero(~self._ring), int(self._count)
            if places.size > 0 or count != self._reported_count:
                self._log.error(
                    "Rows of logits had a NaN, or nothing to draw from. They gave token 0."
                )
            self._ring[places], self._reported_count = True, count

    def close(self) -> None:
        self._closed.set()
        self.report()

    def _poll(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self.report()
