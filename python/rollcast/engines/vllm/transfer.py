"""`--weight-transfer-config '{"backend": "rollcast"}'`, which the worker extension also runs on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm.distributed import get_pp_group, get_tp_group, get_world_group
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)

from rollcast._loader import serve_update
from rollcast.engines._ranks import on_every_rank
from rollcast.engines._updates import address_for, guide_for
from rollcast.engines.vllm.reload import Reload, Target, is_mixed


@dataclass
class InitInfo(WeightTransferInitInfo):
    """Empty: each update brings its own addresses."""


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    zmq_handles: Mapping[str, str]


class TransferEngine(WeightTransferEngine):
    """Each /update_weights is one update, from the start of the reload to its end.

    So a reload that cannot finish fails on every rank, and for the sender too.
    """

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo

    def __init__(self, *arguments: Any, drafter: Target | None = None) -> None:
        super().__init__(*arguments)
        self._drafter = drafter

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        pass

    def start_weight_update(self) -> None:
        pass

    def receive_weights(self, update_info: UpdateInfo) -> None:
        device = f"{self.device.type}:{self._device_index()}"
        groups, config = [get_tp_group(), get_pp_group()], self.model_config
        address = on_every_rank(groups, lambda: address_for(device, update_info.zmq_handles))
        # The reload makes a layer afresh, so what an update left out of one would be lost.
        guide = on_every_rank(groups, lambda: guide_for(config.model, config, whole_layers=True))
        reload = Reload(Target(self.model, config), self._drafter, self.device)
        on_every_rank(groups, lambda: serve_update(address, reload, device, guide))

    def finish_weight_update(self) -> None:
        pass

    def shutdown(self) -> None:
        pass

    def _device_index(self) -> int:
        if self.device.index is not None:
            return int(self.device.index)
        parallel = self.parallel_config
        replica = parallel.data_parallel_rank_local or 0
        return int(replica * parallel.world_size + get_world_group().local_rank)


def update_worker(worker: Any, handles: Mapping[str, str]) -> None:
    """Within one of the worker's own sessions, which find room and refresh what is derived."""
    session, configured = type(worker), worker.weight_transfer_engine
    model = worker.get_model()
    worker.weight_transfer_engine = TransferEngine(
        None, worker.vllm_config, worker.device, model, drafter=_drafter_of(worker)
    )
    try:
        session.start_weight_update(worker)
        try:
            session.update_weights(worker, {"zmq_handles": handles})
        except Exception:
            if not is_mixed(model):  # The worker is not ready again until a session has finished.
                session.start_weight_update(worker)
                session.finish_weight_update(worker)
            raise
        session.finish_weight_update(worker)
    finally:
        worker.weight_transfer_engine = configured


def _drafter_of(worker: Any) -> Target | None:
    """One from another checkpoint has weights of its own, and /start_draft_weight_update."""
    config = getattr(worker.speculative_config, "draft_model_config", None)
    if config is None or config.model != worker.model_config.model:
        return None
    model = worker.get_draft_model()
    return None if model is None else Target(model, config)
