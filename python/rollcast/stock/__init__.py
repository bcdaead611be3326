"""checkpoint-engine's own protocol, for fleets in which one side still runs it.

The server asks and the worker answers, with nothing or with an error's text. The questions are
pickles: a handle to a shared buffer; for each bucket, a list of where its tensors lie there; None,
to let go of the buffer; and None, to run the post hook. An exception ends the update early.

It needs torch and pyzmq, and is imported only for users who have asked for it.
"""

from rollcast.stock._receiving import receive
from rollcast.stock._relaying import relaying

__all__ = ["receive", "relaying"]
