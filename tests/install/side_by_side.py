"""`side_by_side.py MODULE...`: imports them in that order, and then uses all three at once."""

import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
rollcast, torch, zmq = modules["rollcast"], modules["torch"], modules["zmq"]

context = zmq.Context()
server, client = context.socket(zmq.PULL), context.socket(zmq.PUSH)
client.curve_serverkey, server.curve_secretkey = zmq.curve_keypair()
client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
server.curve_server, server.rcvtimeo = True, 30_000
client.connect(f"tcp://127.0.0.1:{server.bind_to_random_port('tcp://127.0.0.1')}")
client.send(b"before")

# With a token, two ranks speak through the bundled ZeroMQ and libsodium.
os.environ["ROLLCAST_TOKEN"] = "a secret"
models = [torch.nn.Linear(2, 2) for _ in range(2)]
shares = [{"weight": torch.eye(2)}, {"bias": torch.ones(2)}]


def run_rank(rank):
    ps = rollcast.ParameterServer(rank=rank, world_size=2, auto_pg=False)
    ps.register_checkpoint("step", named_tensors=shares[rank])
    worker = rollcast.ModuleWorker(models[rank], f"cpu:{rank}")
    ps.update("step", lambda handles: worker.update(handles[rank : rank + 1]))
    return ps  # It serves the other until both are done.


with ThreadPoolExecutor(2) as pool:
    list(pool.map(run_rank, range(2)))
assert [model(torch.tensor([3.0, 4.0])).tolist() for model in models] == [[4, 5]] * 2
assert rollcast.sample(torch.tensor([0.0, 99.0, 0.0])).tokens == 1

# Each throws C++ exceptions, and formats their text with an fmt of its own.
for call, error_type, words in [
    (lambda: rollcast.sample(torch.ones(3), top_p=2.5), rollcast.InvalidInputError, "2.5"),
    (lambda: torch.ones(2, 3) @ torch.ones(2, 3), RuntimeError, "2x3"),
]:
    try:
        call()
    except error_type as error:
        print(words in str(error))

client.send(b"after")
assert [server.recv(), server.recv()] == [b"before", b"after"]
context.destroy()
