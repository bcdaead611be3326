"""The waits and launches of the plug-ins' steps, counted from what they ask of torch.

The host poses as a GPU, and the engines are stand-ins. tests/hardware counts on a real GPU.
"""

import gc
import logging

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import rollcast
from engine_stand_ins import KINDS, make_step
from host_as_gpu import HostAsGpu
from rollcast import _core
from rollcast.engines._invalid_rows import InvalidRowLog

# Of torch's operations and copies. The call to Rollcast is one more.
MOST_LAUNCHES = {
    "sglang-unseeded": 1,
    "sglang-seeded": 1,
    "sglang-logprobs": 1,
    "sglang-top-logprobs": 5,
    "sglang-token-ids": 3,
    "sglang-masks": 18,
    "sglang-deterministic": 7,
    "vllm-plain": 5,
    "vllm-penalties": 7,
    "vllm-raw-logprobs": 6,
    "vllm-logprobs": 12,
    "vllm-top-logprobs": 24,
    "vllm-token-ids": 14,
    "vllm-masks": 10,
}


class Trace:
    def __init__(self, gpu, monkeypatch, call):
        self.gpu, self.waits, self.launches, self.calls, self.exports = gpu, [], [], [], []
        with monkeypatch.context() as patch, _Functions(self), _Operators(self):
            patch.setattr(_core, "sample", _noted(_core.sample, self.calls))
            export = _noted(torch.utils.dlpack.to_dlpack, self.exports)
            patch.setattr(torch.utils.dlpack, "to_dlpack", export)
            call()


def _noted(function, calls):
    return lambda *arguments: calls.append(function) or function(*arguments)


class _Functions(TorchFunctionMode):
    """Transfers, which between host tensors would never become an operator."""

    def __init__(self, trace):
        super().__init__()
        self._trace = trace

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name, trace = kwargs or {}, function.__name__, self._trace
        is_async = kwargs.get("non_blocking", False)
        if name in ("cpu", "numpy", "tolist", "__array__", "tensor", "as_tensor"):
            trace.waits.append(name)
        elif name == "copy_" and trace.gpu.is_pinned(args[0]) and not is_async:
            trace.waits.append("download")
        elif name == "to" and any(
            isinstance(value, torch.device | str) for value in (*args, *kwargs.values())
        ):
            trace.launches.append("transfer")
            if not (is_async and trace.gpu.is_pinned(args[0])):
                trace.waits.append("transfer")
        return function(*args, **kwargs)


class _Operators(TorchDispatchMode):
    def __init__(self, trace):
        super().__init__()
        self._trace = trace

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in ("index", "index_put_"):  # A mask is first counted on the host.
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = not reads.isdisjoint(operator.tags)
        if waits:
            self._trace.waits.append(name)
        if not operator.is_view and "empty" not in name:
            self._trace.launches.append(name)
        with torch._C.DisableTorchFunction():
            return operator(*args, **(kwargs or {}))


@pytest.fixture
def gpu(monkeypatch):
    return HostAsGpu(monkeypatch)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: torch.tensor([1], device=x.device),
        lambda x: torch.from_numpy(np.ones(3)).to(x.device, non_blocking=True),
    ],
)
def test_the_trace_sees_each_kind_of_wait(gpu, monkeypatch, wait):
    values = torch.ones(3)
    assert len(Trace(gpu, monkeypatch, lambda: wait(values)).waits) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_waits_and_makes_few_launches(gpu, monkeypatch, kind):
    trace = Trace(gpu, monkeypatch, make_step(kind, "cpu"))
    assert trace.waits == []
    assert len(trace.launches) <= MOST_LAUNCHES[kind], trace.launches
    assert len(trace.calls) == len(trace.exports) == 1


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "sglang-token-ids"])
def test_a_step_that_is_captured_never_waits(gpu, monkeypatch, kind):
    step = make_step(kind, "cpu")
    gpu.capturing = True
    trace = Trace(gpu, monkeypatch, step)
    assert trace.waits == []
    # Only a seed that is made on the device changes between replays.
    assert ("randint" in trace.launches) == (kind == "sglang-unseeded")


def test_the_ops_read_an_engines_top_k_as_it_is(gpu, monkeypatch):
    probs, top_k = torch.ones(4, 9), torch.full((4,), 3, dtype=torch.int32)
    trace = Trace(gpu, monkeypatch, lambda: rollcast.ops.top_k_renorm_probs(probs, top_k))
    assert trace.launches == trace.waits == []


def test_unseeded_steps_follow_the_devices_generator(gpu):
    def draws(seed):
        gpu.generator.manual_seed(seed)
        return [step()["tokens"].tolist() for _ in range(4)]

    step = make_step("sglang-unseeded", "cpu")
    step.logits.zero_()
    first = draws(1)
    assert first == draws(1) != draws(2)
    assert len({token for tokens in first for token in tokens}) > 16


@pytest.mark.parametrize(("rows", "capturing"), [(1000, False), (100_000, False), (1000, True)])
def test_no_number_of_later_steps_hides_an_invalid_row(gpu, caplog, rows, capturing):
    log, valid = InvalidRowLog("cpu", logging.getLogger("engine")), torch.ones(rows, dtype=bool)
    gpu.capturing = capturing
    for reports in (1, 2):
        log.add(torch.arange(rows) != 7)
        for _ in range(200):
            log.add(valid)
        log.report()
        assert len(caplog.records) == reports


def test_an_invalid_row_is_reported_when_the_sampler_goes(gpu, caplog):
    InvalidRowLog("cpu", logging.getLogger("engine")).add(torch.tensor([True, False]))
    gc.collect()
    assert "had a NaN" in caplog.text
