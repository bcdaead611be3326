"""checkpoint-engine's wrapper of Mooncake, which Rollcast does without."""

from rollcast.errors import UnsupportedError


class P2PStore:
    """Can be imported, but not made: Rollcast lets nobody read memory by its address."""

    def __init__(self, device_manager: object) -> None:
        raise UnsupportedError(
            "Rollcast has no P2PStore; pull weights with load_metas() and update(ranks=...)"
        )
