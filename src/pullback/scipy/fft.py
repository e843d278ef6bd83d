"""Discrete cosine transforms of types 2 and 3, each of which undoes the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic
from pullback.core.values import Array, ArrayLike
from pullback.numpy.conversion import cast
from pullback.numpy.fft import axes_and_lengths, norm_power
from pullback.numpy.promotion import as_operand
from pullback.primitives.arithmetic import complex_p
from pullback.primitives.fourier import FftType, fft
from pullback.primitives.slicing import pad
from pullback.primitives.structure import broadcast_to, moveaxis

__all__ = ["dct", "dctn", "idct", "idctn"]


def _with_length(x: Array, length: int) -> Array:
    return pad(x, 0, [*[(0, 0, 0)] * (x.ndim - 1), (0, length - x.shape[-1], 0)])


def _along_last(x: Array, analyses: bool, power: float) -> Array:
    """Transform a real array by type 2 or 3, by way of a Fourier transform of twice the length."""
    length = x.shape[-1]
    # The cosines are sampled half a step off those of the Fourier transform.
    library: Any = jnp if is_symbolic(length) else np
    counts = library.arange(length)
    turns = library.exp(0.5j * np.pi * counts / length) / (2 * length) ** power
    if power == 0.5:
        turns = library.where(counts == 0, turns * (0.5**0.5 if analyses else 2**0.5), turns)
    factors = 2 * turns.conj() if analyses else 2 * length * turns
    scales = broadcast_to(cast("dct", factors, dtypes.complex_dtype(x.dtype)), x.shape)
    if analyses:
        spectrum = _with_length(fft(_with_length(x, 2 * length), FftType.RFFT, [2 * length]), length)
        return (spectrum * scales).real  # type: ignore[no-any-return]
    spectrum = _with_length(x.astype(scales.dtype) * scales, length + 1)
    return _with_length(fft(spectrum, FftType.IRFFT, [2 * length]), length)


def _transform(name: str, a: Any, kind: int, s: Any, axes: Any, norm: str | None) -> Array:
    if kind not in (2, 3):
        raise NotImplementedError(f"{name}: only the types 2 and 3 are implemented, got type={kind}.")
    x, power, is_inverse = as_operand(name, a), norm_power(name, norm), name.startswith("i")
    if x.dtype in dtypes.COMPLEX:
        return complex_p.apply(*[_transform(name, part, kind, s, axes, norm) for part in (x.real, x.imag)])
    axes, lengths = axes_and_lengths(name, x, s, axes)
    for axis, length in zip(axes, lengths or [x.shape[axis] for axis in axes]):
        if not length:
            raise ValueError(f"{name}: axis {axis} of {x.aval} has no points to transform.")
        rows = _with_length(moveaxis(x, axis, x.ndim - 1), length)
        x = moveaxis(
            _along_last(rows, (kind == 2) != is_inverse, 1 - power if is_inverse else power), x.ndim - 1, axis
        )
    return x


def dct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """Return the cosine transform along an axis, which is cut or padded to `n` points."""
    return _transform("dct", x, type, n, axis, norm)


def idct(x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """Return the inverse of `dct`."""
    return _transform("idct", x, type, n, axis, norm)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """Return the cosine transform along several axes, which are cut or padded to the lengths `s`."""
    return _transform("dctn", x, type, s, axes, norm)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """Return the inverse of `dctn`."""
    return _transform("idctn", x, type, s, axes, norm)
