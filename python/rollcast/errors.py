"""The exceptions that Rollcast raises. Each is also the built-in one that callers would expect."""


class Error(Exception):
    """The base of every exception that Rollcast raises."""


class InvalidInputError(Error, ValueError):
    """An argument, file or message is malformed, does not fit, or is past a limit."""


class UnsupportedError(Error, NotImplementedError):
    """The request makes sense, but this build or this device cannot do it."""


class UpdateError(Error, RuntimeError):
    """A weight update failed. Unless `touched`, the engine's weights are certainly as they were."""

    def __init__(self, message: str, touched: bool = True) -> None:
        super().__init__(message)
        self.touched = touched


class OperationError(Error, RuntimeError):
    """A peer, a file or the system failed, or did not answer in time."""


def describe(error: BaseException) -> str:
    """An exception as text for another process."""
    return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


def class_for(code: str) -> type[Error]:
    """The exception for one of the C++ library's error codes."""
    if code in ("invalid_argument", "corrupt", "shape_mismatch", "limit_exceeded"):
        return InvalidInputError
    return UnsupportedError if code == "unsupported" else OperationError
