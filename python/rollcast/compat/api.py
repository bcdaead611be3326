"""Asking vLLM to run its workers."""

from collections.abc import Mapping

from rollcast import _core


def request_inference_to_update(
    url: str, socket_paths: Mapping[str, str], timeout: float = 300.0, uds: str | None = None
) -> None:
    """Posts the addresses to `url`, which is vLLM's /collective_rpc, and raises if it refuses."""
    _core.request_inference_to_update(url, list(dict(socket_paths).items()), timeout, uds or "")
