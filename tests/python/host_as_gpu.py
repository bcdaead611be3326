"""A double for `rollcast._gpu.Gpu`: the Python side of a call on a GPU runs on host tensors."""

from types import SimpleNamespace

import torch

from rollcast import _arrays, _gpu


class OffsetGenerator:
    """What a GPU's generator shows the host: a seed, and how far it has got."""

    def __init__(self):
        self.manual_seed(0)

    def manual_seed(self, seed):
        self._seed, self._offset = seed, 0

    def initial_seed(self):
        return self._seed

    def get_offset(self):
        return self._offset

    def set_offset(self, offset):
        assert offset % 4 == 0
        self._offset = offset


class HostAsGpu(_gpu.Gpu):
    """Every tensor counts as being on it, until `monkeypatch` is undone."""

    def __init__(self, monkeypatch):
        super().__init__(torch.device("cpu"))
        self.index, self.capturing, self.generator = 0, False, OffsetGenerator()
        self._module = SimpleNamespace(default_generators=[self.generator])
        self._pinned = []
        for module in (_arrays, _gpu):
            monkeypatch.setattr(module, "gpu_of", lambda _: self)

    def stream(self):
        return 0

    def is_capturing(self):
        return self.capturing

    def pinned(self, tensor):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():  # The host's work.
            self._pinned.append(tensor.clone())
        return self._pinned[-1]

    def is_pinned(self, tensor):
        start = tensor.untyped_storage().data_ptr()
        return any(pinned.data_ptr() == start for pinned in self._pinned)
