"""Stand-ins for SGLang and vLLM: their control routes, over real workers and a small module.

They are quick, and can be broken on purpose. tests/engines runs the real ones.
"""

import contextlib
import http.server
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import rollcast


def make_module(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(*(torch.nn.Linear(24, 24) for _ in range(4)))


def same(module, weights):
    return all(torch.equal(tensor, weights[name]) for name, tensor in module.state_dict().items())


class Engine(http.server.ThreadingHTTPServer):
    """Like the real ones, it is always busy, so it cannot flush unless it is paused."""

    def __init__(self, kind, workers=1, first_device=0, device="cpu"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.url = kind, f"http://127.0.0.1:{self.server_port}"
        self.modules = [make_module(0).to(device) for _ in range(workers)]
        self.workers = [
            rollcast.ModuleWorker(module, f"{device}:{first_device + i}")
            for i, module in enumerate(self.modules)
        ]
        self.calls, self.paused, self.version, self.api_key = [], False, "default", None
        self.broken_route = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def has(self, weights):
        return all(same(module, weights) for module in self.modules)

    def load(self, handles):
        with ThreadPoolExecutor(len(self.workers)) as pool:
            list(pool.map(lambda worker: worker.update(handles), self.workers))

    def flush(self):
        if not self.paused:
            raise RuntimeError("there are running requests")

    def routes(self, body):
        if self.kind == "vllm":
            return {
                "/is_paused": lambda: {"is_paused": self.paused},
                "/get_world_size": lambda: {"world_size": len(self.workers)},
                "/pause?mode=keep": lambda: setattr(self, "paused", True),
                "/collective_rpc": lambda: self.load(*body["args"]),
                "/reset_prefix_cache?reset_running_requests=true": self.flush,
                "/resume": lambda: setattr(self, "paused", False),
            }
        return {
            "/ping": dict,
            "/model_info": lambda: {"model_path": "m", "weight_version": self.version},
            "/server_info": lambda: {"tp_size": len(self.workers), "pp_size": 1, "dp_size": 1},
            "/pause_generation": lambda: setattr(self, "paused", body["mode"] == "retract"),
            "/update_weights_from_ipc": lambda: self.load(body["zmq_handles"]),
            "/flush_cache": self.flush,
            "/update_weight_version": lambda: setattr(self, "version", body["new_version"]),
            "/continue_generation": lambda: setattr(self, "paused", False),
        }


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(*self.run(None))

    def do_POST(self):
        self.server.calls.append(self.path.partition("?")[0])
        self.answer(*self.run(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def run(self, body):
        engine = self.server
        if engine.api_key and self.headers["Authorization"] != f"Bearer {engine.api_key}":
            return 401, {"error": "Unauthorized"}
        if (route := engine.routes(body).get(self.path)) is None:
            return 404, {"detail": "Not Found"}
        try:
            if self.path == engine.broken_route:
                raise RuntimeError("out of order")
            return 200, route()
        except Exception as error:
            return 400, {"success": False, "message": str(error)}

    def answer(self, status, body):
        with contextlib.suppress(ConnectionError):  # The caller may have given up.
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
