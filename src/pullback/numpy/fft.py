"""Discrete Fourier transforms, and the frequencies of their results."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import larger
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import Axes, as_axes, static_integer, static_integers
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.numpy.repeating import roll
from pullback.numpy.replay import replayed
from pullback.primitives import fourier
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.fourier import FftType
from pullback.primitives.slicing import pad
from pullback.primitives.structure import inverse_permutation, iota, transpose

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
Sizes = Sequence[int] | None


def norm_power(name: str, norm: str | None) -> float:
    """Return the power of the size by which `norm` divides the forward transform."""
    if norm not in _NORMS:
        raise ValueError(
            f'{name}: Invalid norm value {norm!r}; it should be "backward", "ortho" or "forward".'
        )
    return _NORMS[norm]


def axes_and_lengths(name: str, x: Array, s: Sizes, axes: Axes) -> tuple[Shape, Shape | None]:
    """Return the axes to transform, which are the last ones if only `s` is given, and their lengths."""
    lengths = None if s is None else static_integers(name, "s", s)
    chosen = as_axes(name, range(-len(lengths), 0) if axes is None and lengths is not None else axes, x.ndim)
    if lengths is not None and (len(lengths) != len(chosen) or any(length <= 0 for length in lengths)):
        raise ValueError(f"{name}: give one positive length for each of the axes {chosen}, not {lengths}.")
    return chosen, lengths


def _transform(name: str, kind: FftType, a: Any, s: Sizes, axes: Axes, power: float) -> Array:
    x = as_operand(name, a)
    if kind is FftType.RFFT and x.dtype in dtypes.COMPLEX:
        raise ValueError(f"{name}: only real valued inputs are supported, got {x.aval}. Take the real part.")
    axes, lengths = axes_and_lengths(name, x, s, axes)
    halved = kind is FftType.IRFFT and bool(axes)
    if lengths is None:
        lengths = tuple([x.shape[axis] for axis in axes])
        lengths = (*lengths[:-1], larger(0, 2 * lengths[-1] - 2)) if halved else lengths
    order = (*without(range(x.ndim), axes), *axes)
    x = transpose(x, order)
    needed = (*x.shape[: x.ndim - len(axes)], *(fourier.half_spectrum(lengths) if halved else lengths))
    out = fourier.fft(pad(x, 0, [(0, goal - size, 0) for goal, size in zip(needed, x.shape)]), kind, lengths)
    if power:
        out = out * larger(prod(lengths), 1) ** float(
            power if kind in (FftType.IFFT, FftType.IRFFT) else -power
        )
    return transpose(out, inverse_permutation(order))


def _along_one(name: str, kind: FftType, a: Any, n: int | None, axis: int | None, power: float) -> Array:
    if isinstance(axis, Sequence):
        raise ValueError(f"{name} does not support multiple axes, got {axis}. Use fftn or its relatives.")
    return _transform(name, kind, a, None if n is None else (n,), None if axis is None else (axis,), power)


def _family(kind: FftType, what: str) -> list[Callable[..., Array]]:
    """Return the functions that transform one axis, two, and any number."""
    name = kind.name.lower()

    def one(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return _along_one(name, kind, a, n, axis, norm_power(name, norm))

    def two(a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None) -> Array:
        if len(axes) != 2:
            raise ValueError(f"{name}2 only supports 2 axes, got {axes}. Use {name}n.")
        return _transform(f"{name}2", kind, a, s, axes, norm_power(f"{name}2", norm))

    def many(
        a: ArrayLike, s: Sizes = None, axes: Sequence[int] | None = None, norm: str | None = None
    ) -> Array:
        return _transform(f"{name}n", kind, a, s, axes, norm_power(f"{name}n", norm))

    for function, suffix, where in (one, "", "an axis"), (two, "2", "two axes"), (many, "n", "several axes"):
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"Return {what} along {where}. The input is cut or padded to suit a given length."
    return [replayed(one), replayed(two), replayed(many)]


fft, fft2, fftn = _family(FftType.FFT, "the spectrum")
ifft, ifft2, ifftn = _family(FftType.IFFT, "the signal that has a spectrum")
rfft, rfft2, rfftn = _family(FftType.RFFT, "the half spectrum of a real signal")
irfft, irfft2, irfftn = _family(FftType.IRFFT, "the real signal that has a half spectrum")


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """Return the real spectrum of a Hermitian signal of length `n`, given its first half."""
    return _along_one(
        "hfft", FftType.IRFFT, as_operand("hfft", a).conj(), n, axis, 1 - norm_power("hfft", norm)
    )


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """Return the first half of the Hermitian signal that has a real spectrum."""
    return _along_one("ihfft", FftType.RFFT, a, n, axis, 1 - norm_power("ihfft", norm)).conj()  # type: ignore[no-any-return]


def _frequencies(name: str, n: int, d: ArrayLike, dtype: Any, halved: bool) -> Array:
    if isinstance(n, Sequence) or isinstance(d, Sequence):
        raise ValueError(f"{name}: n must be one integer and d one number, got {n} and {d}.")
    n = static_integer(name, "n", n)
    if n < 0:
        raise ValueError(f"{name}: n must not be negative, got {n}.")
    dtype = dtypes.default_float() if dtype is None else dtypes.requested_dtype(dtype, name)
    working = dtypes.FLOAT64 if dtypes.real_dtype(dtype) is dtypes.FLOAT64 else dtypes.FLOAT32
    cycles = iota(dtypes.default_int(), (n // 2 + 1 if halved else n,), 0)
    cycles = cycles if halved else select(cycles < (n + 1) // 2, cycles, cycles - n)
    return convert(convert(cycles, working) / (cast(name, d, working) * n), dtype)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: object = None) -> Array:
    """Return the frequencies in the `fft` of `n` samples that lie `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, halved=False)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: object = None) -> Array:
    """Return the frequencies in the `rfft` of `n` samples that lie `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, halved=True)


def _shifted(name: str, a: Any, axes: Axes, direction: int) -> Array:
    x = as_operand(name, a)
    axes = as_axes(name, axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Move the zero frequency to the middle."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Move the zero frequency from the middle back to the front."""
    return _shifted("ifftshift", x, axes, -1)
