"""The real SGLang and vLLM, on the CPU and on loopback, in an environment from tools/engines.py."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rollcast import _hub

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # It takes no proxy.
_START_SECONDS = 600


class StartError(Exception):
    """Holds the engine's log."""


class RealEngine:
    def __init__(self, command: list[object], ready: str, variables: dict[str, object]) -> None:
        """Returns once `ready` is in its log."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed with the engine.
        self.process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
            env={**os.environ, "HF_HUB_OFFLINE": "1", **{k: str(v) for k, v in variables.items()}},
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            self.await_log(ready)
        except BaseException as failure:
            self.__exit__(failure)
            raise

    def __enter__(self) -> RealEngine:
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure is not None:
            print(self.log(), file=sys.stderr)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def await_log(self, text: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            is_over = self.process.poll() is not None or time.monotonic() > deadline
            if text in self.log():
                return
            if is_over:
                raise StartError(self.log())
            time.sleep(0.2)

    def call(self, path: str, body: object = None) -> tuple[int, Any]:
        data = None if body is None else json.dumps(body).encode()
        key = os.environ["SGLANG_ADMIN_API_KEY"]
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        request = urllib.request.Request(self.url + path, data, headers)
        try:
            response = OPENER.open(request, timeout=_START_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        return response.status, json.loads(text) if text.startswith(("{", "[")) else text

    def ok(self, path: str, body: object = None) -> Any:
        status, reply = self.call(path, body)
        if status != 200:
            raise RuntimeError(f"{path} answered {status}: {reply}")
        return reply


def folder_of(model: str) -> Path:
    """From a path or a hub id."""
    return Path(model if Path(model).exists() else _hub.download(model, weights=True))


def sglang(
    model: Path, *flags: object, ready: str = "ready to roll", **variables: object
) -> RealEngine:
    command: list[object] = ["python", "-m", "sglang.launch_server", "--model-path", model]
    command += ["--device", "cpu", "--attention-backend", "torch_native"]
    if not version("sglang").startswith("0."):  # Before, its own update script cannot send one.
        command += ["--admin-api-key", os.environ["SGLANG_ADMIN_API_KEY"]]
    return RealEngine([*command, "--max-total-tokens", 8192, *flags], ready, variables)


def vllm(model: Path, *flags: object, **variables: object) -> RealEngine:
    command: list[object] = ["vllm", "serve", model, "--enforce-eager", "--max-model-len", 256]
    command += ["--max-num-seqs", 8, "--max-num-batched-tokens", 256]
    defaults = {"VLLM_SERVER_DEV_MODE": 1, "VLLM_CPU_KVCACHE_SPACE": 1}
    return RealEngine([*command, *flags], "Application startup complete", {**defaults, **variables})
