"""Convolution and correlation of arrays of any rank."""

from collections.abc import Sequence
from typing import Any

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, smaller
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import Axes, as_axes
from pullback.numpy.promotion import promote_dtypes
from pullback.numpy.signals import check_mode, convolved
from pullback.primitives.slicing import span_of

_PADDINGS = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _operands(name: str, in1: Any, in2: Any, mode: str) -> tuple[Array, Array]:
    check_mode(name, mode)
    x, y = promote_dtypes(name, in1, in2, widen=dtypes.inexact_dtype)
    if x.ndim != y.ndim or not (x.size and y.size):
        raise ValueError(
            f"{name}: in1 and in2 must have the same number of dimensions and cannot be empty, got {x.aval} "
            f"and {y.aval}."
        )
    return x, y


def _box(name: str, first: Sequence[int], second: Sequence[int], mode: str) -> tuple[list[int], list[int]]:
    """Return the start and the shape of the part of the full convolution that `mode` asks for."""
    pairs = list(zip(first, second))
    if mode == "full":
        return [0] * len(pairs), [size + other - 1 for size, other in pairs]
    if mode == "same":
        return [(other - 1) // 2 for other in second], list(first)
    is_nested = len(pairs) == 1 or all(map(at_most, first, second)) or all(map(at_most, second, first))
    if (
        not is_nested
        and any(size < other for size, other in pairs)
        and any(size > other for size, other in pairs)
    ):
        raise ValueError(
            f"{name}: in the mode 'valid', one input must be at least as large as the other on every axis; "
            f"got the shapes {tuple(first)} and {tuple(second)}."
        )
    return [smaller(*pair) - 1 for pair in pairs], [abs(size - other) + 1 for size, other in pairs]


def _smooth_length(least: int) -> int:
    """Return the first length from `least` on with no prime factor above 5, which transforms quickly."""
    if is_symbolic(least):
        return least
    powers = range(least.bit_length())
    odd_parts = [3**threes * 5**fives for threes in powers for fives in powers]
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in odd_parts)  # type: ignore[no-any-return]


def _by_spectra(name: str, x: Array, y: Array, mode: str, axes: Sequence[int]) -> Array:
    if any(len({x.shape[at], y.shape[at]} - {1}) > 1 for at in range(x.ndim) if at not in axes):
        raise ValueError(f"{name}: the axes of {x.aval} and {y.aval} other than {axes} must broadcast.")
    starts, sizes = _box(name, [x.shape[at] for at in axes], [y.shape[at] for at in axes], mode)
    if not axes:
        return x * y
    lengths = [_smooth_length(x.shape[at] + y.shape[at] - 1) for at in axes]
    is_complex = x.dtype in dtypes.COMPLEX
    forward, inverse = (jnp.fft.fftn, jnp.fft.ifftn) if is_complex else (jnp.fft.rfftn, jnp.fft.irfftn)
    whole = inverse(forward(x, lengths, axes) * forward(y, lengths, axes), lengths, axes)
    for axis, start, size in zip(axes, starts, sizes):
        whole = span_of(whole, start, size, axis)
    return whole.astype(x.dtype)  # type: ignore[no-any-return]


def _convolution(name: str, x: Array, y: Array, mode: str, method: str, precision: Any) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"{name}: got method={method!r}; expected 'auto', 'fft' or 'direct'.")
    if method == "fft":
        return _by_spectra(name, x, y, mode, range(x.ndim))
    starts, shape = _box(name, x.shape, y.shape, mode)
    return convolved(x, y, starts, shape, precision)


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Array:
    """Like `convolve`, by Fourier transforms along `axes`. The other axes broadcast."""
    x, y = _operands("fftconvolve", in1, in2, mode)
    return _by_spectra("fftconvolve", x, y, mode, as_axes("fftconvolve", axes, x.ndim))


def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """Return the convolution: "full", the "same" shape as `in1`, or "valid". "auto" is "direct"."""
    return _convolution("convolve", *_operands("convolve", in1, in2, mode), mode, method, precision)


def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """Like `convolve`, with `in2` reversed and conjugated."""
    x, y = _operands("correlate", in1, in2, mode)
    return _convolution("correlate", x, jnp.flip(y).conj(), mode, method, precision)


def _planar(name: str, in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, precision: Any) -> Array:
    x, y = _operands(name, in1, in2, mode)
    if x.ndim != 2 or boundary not in _PADDINGS:
        raise ValueError(
            f"{name} takes 2-dimensional inputs and the boundary 'fill', 'wrap' or 'symm'; got {x.aval} and "
            f"{boundary!r}."
        )
    starts, shape = _box(name, x.shape, y.shape, mode)
    if name == "correlate2d":
        y = jnp.flip(y).conj()
        # SciPy centres a kernel of even size one step later here than in `correlate`.
        starts = [size // 2 for size in y.shape] if mode == "same" else starts
        if mode == "valid" and x.dtype in dtypes.COMPLEX and x.size < y.size:
            # SciPy swaps such operands first, and so conjugates the other one.
            x, y = x.conj(), y.conj()
    if mode != "valid":
        options = {"constant_values": fillvalue} if boundary == "fill" else {}
        x = jnp.pad(x, [(size - 1, size - 1) for size in y.shape], _PADDINGS[boundary], **options)
        starts = [start + size - 1 for start, size in zip(starts, y.shape)]
    return convolved(x, y, starts, shape, precision)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: Any = None,
) -> Array:
    """Like `convolve`, for matrices. `in1` is continued by "fill", "wrap" or "symm" (its mirror image)."""
    return _planar("convolve2d", in1, in2, mode, boundary, fillvalue, precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: Any = None,
) -> Array:
    """Like `convolve2d`, with `in2` reversed and conjugated."""
    return _planar("correlate2d", in1, in2, mode, boundary, fillvalue, precision)
