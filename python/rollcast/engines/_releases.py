"""The engines' releases that the plug-ins know. They reach into internals, which move often."""

import logging
import re

from rollcast._core import VERSION
from rollcast._switches import is_on
from rollcast.errors import UnsupportedError

KNOWN = {"SGLang": ("0.5.23", "1.0"), "vLLM": ("0.33", "0.34", "0.35")}

_log = logging.getLogger(__name__)


def require_known(engine: str, version: str) -> None:
    if any(re.match(rf"{re.escape(series)}(?!\d)", version) for series in KNOWN[engine]):
        return
    message = f"Rollcast {VERSION} knows {engine} {', '.join(KNOWN[engine])}, and this is {version}"
    if not is_on("ROLLCAST_ANY_ENGINE"):
        raise UnsupportedError(
            f"{message}. Upgrade Rollcast, install one of those, or set ROLLCAST_ANY_ENGINE=1 to "
            "try this one anyway"
        )
    _log.warning("%s. Trying it, as ROLLCAST_ANY_ENGINE asks.", message)
