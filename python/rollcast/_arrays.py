"""Passes callers' arrays to the extension, and gives results back in the callers' own type.

torch is never imported here: a caller who holds a tensor has imported it already.
"""

import operator
import reprlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollcast.errors import InvalidInputError

Wrap = Callable[[NDArray[Any]], Any]


def _unchanged(array: NDArray[Any]) -> NDArray[Any]:
    return array


def borrow(array: Any) -> tuple[object, bool, Wrap]:
    """What the extension can read, whether it is bfloat16 in disguise, and how to wrap results."""
    if isinstance(array, np.ndarray):
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # From ml_dtypes.
            return array.view(np.uint16), True, _unchanged
        return array, False, _unchanged
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        try:
            # Several times faster than __dlpack__, and it takes tensors that require grad.
            capsule = torch.utils.dlpack.to_dlpack(array.resolve_neg() if array.is_neg() else array)
        except (BufferError, RuntimeError) as error:
            raise InvalidInputError(f"the tensor must be dense and hold data: {error}") from None
        return capsule, False, torch.from_numpy
    if hasattr(array, "__array_namespace__"):
        return array, False, array.__array_namespace__().from_dlpack
    return array, False, _unchanged


def name_of_dtype(dtype: Any) -> str:
    """The same for torch's and NumPy's: "float32"."""
    return str(np.dtype(dtype) if isinstance(dtype, type) else dtype).rpartition(".")[2]


def dtype_name(array: Any) -> str:
    return name_of_dtype(getattr(array, "dtype", None))


def empty(like: Any, dtype: str) -> Any:
    """A dense array of the shape and type of `like`, in `dtype`.

    NumPy allocates it for torch too, because it asks for huge pages. Faulting in small ones takes
    longer than filtering the rows.
    """
    if dtype not in ("float32", "float16", "bfloat16") or not hasattr(like, "shape"):
        found = dtype if hasattr(like, "shape") else reprlib.repr(like)
        raise InvalidInputError(f"expected an array of float32, float16 or bfloat16, got {found}")
    wrap = borrow(like)[2]
    if dtype != "bfloat16":
        return wrap(np.empty(like.shape, dtype))
    bits = wrap(np.empty(like.shape, np.int16))
    if hasattr(like, "detach"):
        return bits.view(sys.modules["torch"].bfloat16)
    if not isinstance(like, np.ndarray) or dtype_name(like) != dtype:
        raise InvalidInputError("a result in bfloat16 needs a tensor, or a bfloat16 NumPy array")
    return bits.view(like.dtype)


def numbers(value: Any, name: str, dtype: type[np.number[Any]], max_axes: int) -> NDArray[Any]:
    """A list, array or tensor as a contiguous NumPy array of `dtype`."""
    try:
        if hasattr(value, "detach"):
            value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
        elif isinstance(value, list | tuple | range) and dtype is np.uint64:
            # NumPy would make floats of seeds on both sides of 2^63.
            seeds = map(operator.index, value)
            return np.array([s + 2**64 if -(2**63) <= s < 0 else s for s in seeds], dtype)
        array = np.asarray(value)
    except (OverflowError, TypeError, ValueError):
        array = np.asarray(None)
    integral = issubclass(dtype, np.integer)
    if array.size > 0 and array.dtype.kind not in ("iu" if integral else "iuf"):
        kind = "64-bit integers" if integral else "numbers"
        raise InvalidInputError(f"{name} must hold {kind}, got {reprlib.repr(value)}")
    if array.ndim > max_axes:
        raise InvalidInputError(f"{name} has too many axes: its shape is {list(array.shape)}")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C", copy=False)


def setting(value: Any, name: str, dtype: type[np.number[Any]]) -> object:
    """A setting as the extension takes it: one Python number, or a vector of `dtype`."""
    if type(value) is float or type(value) is int:
        return value
    array = numbers(value, name, dtype, max_axes=2)
    if array.ndim == 2 and array.shape[1] != 1:  # Engines keep temperatures as [batch, 1].
        raise InvalidInputError(
            f"{name} must have one value a row; its shape is {list(array.shape)}"
        )
    return array.item() if array.ndim == 0 else array.reshape(-1)
