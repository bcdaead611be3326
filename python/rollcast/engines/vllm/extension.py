"""`--worker-extension-cls rollcast.engines.vllm.WorkerExtension`. It imports without vLLM."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

from rollcast.engines._releases import require_known


def require_known_release() -> None:
    import vllm

    require_known("vLLM", vllm.__version__)


def call_for_executor(
    worker: Any, method: Callable[..., None], *arguments: Any, **keywords: Any
) -> None:
    """For a method that fails on all ranks or on none: only the last rank raises.

    vLLM stops reading replies at the first error, and takes the rest for those to its next call.
    """
    try:
        method(worker, *arguments, **keywords)
    except Exception:
        if (worker.rank + 1) % worker.parallel_config.world_size == 0:
            raise
        logging.getLogger("vllm.rollcast").exception("The update from Rollcast failed.")


class WorkerExtension:
    """vLLM mixes this into its worker, and /collective_rpc calls it."""

    def update_weights_from_ipc(self: Any, zmq_handles: Mapping[str, str]) -> None:
        """Serves one update, for the model and for a drafter from the same checkpoint."""
        require_known_release()
        from rollcast.engines.vllm.transfer import update_worker

        call_for_executor(self, update_worker, zmq_handles)
