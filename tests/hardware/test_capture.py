"""Kept tensors that are dropped at a bad time: under running kernels, or during a graph capture."""

import contextlib
import gc
import threading

import pytest
import torch

import rollcast

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no cuda device")

LAYER = 1 << 24  # Of float32: four such fill a bucket.
# The first buckets are kept in their slots, and the later ones as copies.
LAYERS = {"slots": 4, "slots_and_copies": 20}
SPIN_CYCLES = 1 << 30  # About half a second.


@pytest.fixture(params=LAYERS.values(), ids=LAYERS.keys())
def kept(request):
    """The only references to an update's tensors. Each is filled with its number, from 1."""
    server, received = rollcast.ParameterServer(auto_pg=False), {}
    sent = {f"h.{i}.w": torch.full((LAYER,), i + 1.0) for i in range(request.param)}
    server.register_checkpoint("step", named_tensors=sent)

    def ask(handles):
        rollcast.update_weights_from_ipc(None, handles[0][1], 0, run=received.update)

    assert server.update("step", ask).delivery == "direct"
    tensors = [received.pop(name) for name in sent]
    yield tensors
    tensors.clear()


def free_bytes():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def on_another_thread(call):
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


def capture(counter, midway):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter.add_(1)
        midway()
        counter.add_(1)
    return graph


@pytest.mark.parametrize("thread", ["same", "another"])
def test_dropping_them_during_a_capture_spares_it_and_frees_their_memory(kept, thread):
    counter = torch.zeros(1, device="cuda")
    # The first kernel and the first graph take memory of their own.
    counter.add_(0)
    capture(counter, lambda: None).replay()
    before, held = free_bytes(), 4 * LAYER * len(kept)
    drop = kept.clear if thread == "same" else lambda: on_another_thread(kept.clear)
    capture(counter, drop).replay()
    assert counter.item() == 4
    assert free_bytes() > before + held - 2 * LAYER


@pytest.mark.parametrize("capturing", [False, True])
def test_dropping_them_waits_for_the_kernels_that_read_them(kept, capturing):
    copies = [torch.zeros_like(tensor) for tensor in kept]
    counter = torch.zeros(1, device="cuda").add_(0)
    reading, recording, graph = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    # Loading a kernel on its first use would wait for the device, and so end the spin early.
    torch.cuda._sleep(1)
    torch.neg(kept[0], out=copies[0]).zero_()
    free_bytes()
    with torch.cuda.stream(reading):
        torch.cuda._sleep(SPIN_CYCLES)
        for i in range(len(kept)):
            torch.neg(kept[i], out=copies[i])
    # torch.cuda.graph would wait for the device before it begins.
    with torch.cuda.stream(recording), contextlib.ExitStack() as stack:
        if capturing:
            graph.capture_begin()
            stack.callback(graph.capture_end)
        counter.add_(1)
        kept.clear()
    assert reading.query(), "the memory was freed under kernels that had yet to read it"
    assert all((copy == -1.0 - i).all() for i, copy in enumerate(copies))
