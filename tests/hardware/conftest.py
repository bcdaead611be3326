"""Each test runs on every kind of accelerator that torch has here, and is skipped for the rest."""

import contextlib

import pytest
import torch

from processes import Processes

with contextlib.suppress(ImportError):
    import torch_npu  # noqa: F401 - it adds torch.npu.


@pytest.fixture(params=["cuda", "xpu", "npu"])
def kind(request):
    if not (hasattr(torch, request.param) and getattr(torch, request.param).is_available()):
        pytest.skip(f"torch has no {request.param} device")
    return request.param


@pytest.fixture
def processes():
    with Processes() as started:
        yield started
