"""torch's tensors on an accelerator, on their way in and out."""

import contextlib
import gc

import pytest
import torch

import rollcast
from engines import Engine, make_module

LAYER = 1 << 24  # Of float32: four such fill a bucket.


@pytest.fixture
def server(kind):
    return rollcast.ParameterServer(auto_pg=False)


def update(server, run, post_hook=None):
    def request(handles):
        rollcast.update_weights_from_ipc(None, handles[0][1], 0, run=run, post_hook=post_hook)

    return server.update("step", request)


def layers(kind, count=20):
    return {f"h.{i}.w": torch.full((LAYER,), float(i), device=kind) for i in range(count)}


@contextlib.contextmanager
def behind_slow_work(kind):
    """On a stream of its own, on which nothing will run for tens of milliseconds."""
    module = getattr(torch, kind)
    with module.stream(module.Stream()):
        square = torch.ones(8192, 8192, device=kind)
        for _ in range(2):
            square = square @ square
        yield


def free_bytes(kind):
    gc.collect()
    getattr(torch, kind).empty_cache()
    return getattr(torch, kind).mem_get_info()[0]


@pytest.mark.parametrize("keep_on_device", [False, True])
def test_odd_tensors_arrive_on_the_device_with_their_values(kind, server, keep_on_device):
    base = torch.randn(33, 65, device=kind)
    sent = {
        "transposed": base.T,
        "stepped": base[::2, 1::3].to(torch.bfloat16),
        "expanded": base[0].expand(3, 65),
        "scalar": base[1, 1].half(),
        "empty": base[:0],
        "learnt": base.clone().requires_grad_(),
        "bytes": (base[0, :3] > 0),
        "from_host": torch.arange(7),
    }
    server.register_checkpoint("step", named_tensors=sent, keep_on_device=keep_on_device)
    received = {}
    assert update(server, received.update).delivery == "direct"
    assert received.keys() == sent.keys()
    for name, tensor in received.items():
        assert tensor.device == base.device
        assert tensor.data_ptr() % 256 == 0
        assert torch.equal(tensor.cpu(), sent[name].cpu())


@pytest.mark.parametrize("keep_on_device", [False, True])
def test_what_a_trainer_is_still_writing_is_waited_for(kind, server, keep_on_device):
    weight = torch.zeros(LAYER, device=kind)
    getattr(torch, kind).synchronize()
    with behind_slow_work(kind):
        weight.fill_(1)
    server.register_checkpoint("step", named_tensors={"w": weight}, keep_on_device=keep_on_device)
    weight.fill_(2)
    received = {}
    update(server, received.update)
    assert received["w"].unique().tolist() == [1]


def test_a_bucket_is_not_reused_under_a_loaders_late_kernels(kind, server):
    sent = layers(kind)
    live = {name: torch.empty_like(tensor) for name, tensor in sent.items()}
    server.register_checkpoint("step", named_tensors=sent)

    def run(weights):
        with behind_slow_work(kind):
            for name, tensor in weights:
                live[name].copy_(tensor)

    update(server, run)
    assert all(torch.equal(live[name], sent[name]) for name in sent)


def test_kept_tensors_outlive_the_update_and_take_their_memory_with_them(kind, server):
    sent = layers(kind)
    server.register_checkpoint("step", named_tensors=sent)
    before, kept = free_bytes(kind), {}
    update(server, kept.update)
    assert all(torch.equal(kept[name], sent[name]) for name in sent)
    kept.clear()
    assert free_bytes(kind) > before - 4 * LAYER


def test_the_buckets_are_gone_before_the_post_hook(kind, server):
    server.register_checkpoint("step", named_tensors=layers(kind))
    before, free = free_bytes(kind), []

    def note(*_):
        free.append(free_bytes(kind))

    update(server, note, note)
    assert free[0] < before - 16 * LAYER
    assert free[-1] > before - 4 * LAYER


def test_with_no_room_for_buckets_they_come_through_the_host(kind):
    server, received = rollcast.ParameterServer(auto_pg=False, mem_fraction=1e-6), {}
    server.register_checkpoint("step", named_tensors=layers(kind, 3))
    assert update(server, received.update).delivery == "host"
    assert all(torch.equal(received[name], tensor) for name, tensor in layers(kind, 3).items())


@pytest.mark.parametrize("name", ["sglang", "vllm"])
def test_a_push_reaches_an_engine_on_the_trainers_device(kind, name):
    with Engine(name, device=kind) as engine, rollcast.Pusher(engine.url) as pusher:
        for seed in (1, 2):
            weights = make_module(seed).to(kind).state_dict()
            assert pusher.push(weights).delivery == "direct"
            assert engine.has(weights)
            pusher.release()
