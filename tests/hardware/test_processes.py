"""A parameter server and a worker in processes of their own, which know nothing of each other."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

from processes import DEVICE_MASKS, job_variables, succeeded
from rollcast import _core

SIDE = (sys.executable, Path(__file__).with_name("side.py"))


def connect(server, worker):
    """Returns the key that each side derived."""
    handles = server.stdout.readline()
    assert handles, server.stderr.read()
    worker.stdin.write(handles)
    worker.stdin.flush()
    return json.loads(handles)[0][0], worker.stdout.readline().strip()


def test_both_derive_one_key_though_they_number_the_device_differently(kind, processes):
    count = getattr(torch, kind).device_count()
    visible = os.environ.get(DEVICE_MASKS[kind], ",".join(map(str, range(count)))).split(",")
    for index in {0, count - 1}:
        worker = processes.start(*SIDE, "worker", kind, index)
        server = processes.start(*SIDE, "server", **{DEVICE_MASKS[kind]: visible[index]})
        ours, theirs = connect(server, worker)
        assert ours == theirs
        assert ours.startswith("NPU-" if kind == "npu" else "GPU-")
        assert (succeeded(server), succeeded(worker)) == ("direct\n", "2.0 3.0\n")


def test_keys_are_torchs(kind):
    if kind == "npu":
        pytest.skip("torch has no key for an NPU")
    module = getattr(torch, kind)
    for index in range(module.device_count()):
        assert (
            _core.device_key(f"{kind}:{index}") == f"GPU-{module.get_device_properties(index).uuid}"
        )


def test_two_ranks_broadcast_their_shares(kind, processes):
    if getattr(torch, kind).device_count() < 2:
        pytest.skip("it needs two devices")
    workers = [processes.start(*SIDE, "worker", kind, rank) for rank in range(2)]
    servers = [processes.start(*SIDE, "server", **rank) for rank in job_variables(2)]
    for server, worker in zip(servers, workers, strict=True):
        assert len(set(connect(server, worker))) == 1
    assert list(map(succeeded, servers + workers)) == ["broadcast\n"] * 2 + ["2.0 3.0\n"] * 2
