"""A ParameterServer in a process of its own, for tests whose loaders run in theirs."""

import io
import multiprocessing
import os
import threading

import torch

import rollcast

BUCKET_BYTES = 1000


def _send(pipe, message):
    buffer = io.BytesIO()
    torch.save(message, buffer)  # Unlike multiprocessing's pickler, it shares no memory.
    pipe.send_bytes(buffer.getvalue())


def _receive(pipe):
    return torch.load(io.BytesIO(pipe.recv_bytes()), weights_only=False)


def _serve(calls, requests, variables):
    os.environ.update({name: str(value) for name, value in variables.items()})
    server = rollcast.ParameterServer(auto_pg=False)
    while True:
        method, arguments, options = _receive(calls)
        if method == "update":
            options["req_func"] = requests.send
        try:
            result = getattr(server, method)(*arguments, **options)
        except rollcast.Error as error:
            result = error
        for tensor in options.get("named_tensors", {}).values():
            tensor.untyped_storage().fill_(0)  # As a trainer goes on to its next step.
        _send(calls, result)


class RemoteRank:
    def __init__(self, **variables):
        variables["PS_MAX_BUCKET_SIZE_GB"] = BUCKET_BYTES / 2**30
        (self._calls, calls), (self._requests, requests) = (multiprocessing.Pipe() for _ in "ab")
        self.process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(calls, requests, variables)
        )
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    def call(self, method, *arguments, **options):
        _send(self._calls, (method, arguments, options))
        if isinstance(result := _receive(self._calls), Exception):
            raise result
        return result

    def update(self, name, engine, **options):
        """Runs `engine(handles)` on a thread here. What that raises is kept in `engine_error`."""
        self.engine_error = None

        def run():
            try:
                engine(self._requests.recv())
            except Exception as error:
                self.engine_error = error

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            return self.call("update", name, **options)
        finally:
            thread.join(2)

    def send(self, tensors, engine, **options):
        self.call("register_checkpoint", "step", named_tensors=tensors, use_shared_memory_pool=True)
        try:
            return self.update("step", engine, **options)
        finally:
            self.call("unregister_checkpoint", "step")
