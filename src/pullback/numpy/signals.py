"""Convolution of vectors, and the windows that taper a signal."""

from collections.abc import Sequence
from math import pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import larger, smaller, typical
from pullback.core.values import Array, ArrayLike
from pullback.lax.convolutions import conv_general_dilated
from pullback.numpy.arguments import new_shape, static_integer
from pullback.numpy.elementary import cos
from pullback.numpy.promotion import promote_dtypes
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import strided_box
from pullback.primitives.structure import iota, reshape, rev

__all__ = ["bartlett", "blackman", "convolve", "correlate", "hamming", "hanning"]


def check_mode(name: str, mode: str) -> None:
    """Raise unless `mode` names a part of a convolution."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be one of 'full', 'same' and 'valid', got {mode!r}.")


def convolved(x: Array, kernel: Array, starts: Sequence[int], shape: Sequence[int], precision: Any) -> Array:
    """Return a box of the full convolution of two arrays of one rank and dtype."""
    x, kernel = (x, kernel) if typical(x.size) >= typical(kernel.size) else (kernel, x)
    padding = [
        (reach - 1 - start, start + count - size)
        for size, reach, start, count in zip(x.shape, kernel.shape, starts, shape, strict=True)
    ]
    operands = [reshape(each, (1, 1, *each.shape)) for each in (x, rev(kernel, range(x.ndim)))]
    out = conv_general_dilated(operands[0], operands[1], (1,) * x.ndim, padding, precision=precision)
    # Nothing is cut off, but a symbolic size may have another spelling here.
    return strided_box(reshape(out, out.shape[2:]), (0,) * x.ndim, shape, (1,) * x.ndim)


def _sliding(name: str, a: Any, v: Any, mode: str, precision: Any, dtype: Any) -> Array:
    check_mode(name, mode)
    x, y = promote_dtypes(name, a, v, widen=dtypes.inexact_dtype if dtype is None else None)
    if x.ndim != 1 or y.ndim != 1 or not (x.size and y.size):
        raise ValueError(
            f"{name}: the inputs must be 1-dimensional and cannot be empty, got {x.aval} and {y.aval}. "
            "For more axes, use jax.scipy.signal."
        )
    if dtype is not None:
        x, y = (convert(each, dtypes.requested_dtype(dtype, name)) for each in (x, y))
    short, long = smaller(x.size, y.size), larger(x.size, y.size)
    # NumPy centres a correlation with a longer second operand as the mirror image of the swapped one.
    middle = (short - 1 + (smaller(long - x.size, 1) if name == "correlate" else 0)) // 2
    start, count = {
        "full": (0, long + short - 1),
        "same": (middle, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    y = rev(y, [0]).conj() if name == "correlate" else y
    return convolved(x, y, [start], [count], precision)


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Return the convolution of two vectors: "full", the "same" length as the longer, or the "valid" part."""
    return _sliding("convolve", a, v, mode, precision, preferred_element_type)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Like `convolve`, with `v` reversed and conjugated."""
    return _sliding("correlate", a, v, mode, precision, preferred_element_type)


def _from_middle(name: str, length: int) -> Array:
    """Return evenly spaced points from -1 to 1. A single one lies at 0."""
    [length] = new_shape(name, static_integer(name, "M", length))
    return (2 * iota(dtypes.default_float(), (length,), 0) - (length - 1)) / larger(length - 1, 1)


def bartlett(M: int) -> Array:
    """Return the triangular window of `M` points."""
    return 1 - abs(_from_middle("bartlett", M))


def blackman(M: int) -> Array:
    """Return the Blackman window of `M` points."""
    angles = pi * _from_middle("blackman", M)
    return 0.42 + 0.5 * cos(angles) + 0.08 * cos(2 * angles)


def hamming(M: int) -> Array:
    """Return the Hamming window of `M` points."""
    return 0.54 + 0.46 * cos(pi * _from_middle("hamming", M))


def hanning(M: int) -> Array:
    """Return the Hann window of `M` points."""
    return 0.5 + 0.5 * cos(pi * _from_middle("hanning", M))
