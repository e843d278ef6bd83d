"""Spectra of overlapping, tapered segments of a signal."""

import importlib
import operator
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import is_equal, is_symbolic, larger
from pullback.core.dtypes import DType
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy.arguments import as_axis, static_integer
from pullback.numpy.promotion import as_inexact, promote_dtypes
from pullback.primitives.structure import broadcast_to, iota
from pullback.scipy.signal import trends

Window = str | tuple[Any, ...] | ArrayLike
Detrend = str | bool | Callable[[Array], Array] | None

_DEFAULT_SEGMENT = 256
# The arguments of `pad` that continue a signal past its ends.
_BOUNDARIES: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


class _Segments(NamedTuple):
    """How a signal is cut up: a segment's taper, the step to the next, and the length of its transform."""

    taper: Array
    step: int
    nfft: int

    def positions(self, count: int) -> Array:
        """Return a row of sample numbers for each segment."""
        shape = count, self.taper.size
        return iota(dtypes.INT32, shape, 0) * self.step + iota(dtypes.INT32, shape, 1)

    def spectra(self, x: Array, detrend: Detrend, onesided: bool) -> Array:
        """Return the spectra along the last axis, with the segments on the axis before."""
        rows = jnp.take(x, self.positions((x.shape[-1] - self.taper.size) // self.step + 1), -1, mode="clip")
        if detrend:
            rows = detrend(rows) if callable(detrend) else trends.detrend(rows, type=str(detrend))
        return (jnp.fft.rfft if onesided else jnp.fft.fft)(
            rows * broadcast_to(self.taper, rows.shape), self.nfft
        )

    def frequencies(self, fs: Any, onesided: bool) -> Array:
        """Return the frequencies of a spectrum."""
        return (jnp.fft.rfftfreq if onesided else jnp.fft.fftfreq)(self.nfft, 1 / fs, dtype=self.taper.dtype)


def _taper(name: str, window: Window, nperseg: int | None, length: float, dtype: DType) -> Array:
    nperseg = None if nperseg is None else operator.index(static_integer(name, "nperseg", nperseg))
    if nperseg is not None and nperseg < 1:
        raise ValueError(f"{name}: nperseg must be a positive integer, got {nperseg}.")
    if isinstance(window, str | tuple):
        size = nperseg or _DEFAULT_SEGMENT
        if size > length:
            warnings.warn(
                f"{name}: nperseg={size} is greater than the signal's length; using {length}.", stacklevel=4
            )
        return constant(
            importlib.import_module("scipy.signal").get_window(window, int(min(size, length))), dtype
        )
    taper = jnp.asarray(window, dtype)
    if taper.ndim != 1 or not 0 < taper.size <= length or nperseg not in (None, taper.size):
        raise ValueError(
            f"{name}: a window must be a vector of nperseg={nperseg} points, no longer than the signal; "
            f"got {taper.aval}."
        )
    return taper


def _segments(
    name: str,
    window: Window,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    length: float,
    like: Array,
) -> _Segments:
    taper = _taper(name, window, nperseg, length, dtypes.real_dtype(dtypes.complex_dtype(like.dtype)))
    overlap = taper.size // 2 if noverlap is None else static_integer(name, "noverlap", noverlap)
    points = taper.size if nfft is None else static_integer(name, "nfft", nfft)
    if not overlap < taper.size <= points:
        raise ValueError(
            f"{name}: noverlap={overlap} must be less than nperseg={taper.size}, and nfft={points} no less."
        )
    return _Segments(taper, taper.size - overlap, points)


def _is_onesided(name: str, x: Array, wanted: bool) -> bool:
    if wanted and x.dtype in dtypes.COMPLEX:
        warnings.warn(f"{name}: the input is complex, so return_onesided is taken as False.", stacklevel=3)
    return wanted and x.dtype not in dtypes.COMPLEX


def _pad_last(x: Array, before: int, after: int, **options: Any) -> Array:
    return jnp.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], **options)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """Return the frequencies, the times and the short-time spectra, whose last axis is time."""
    signal = as_inexact("stft", x)
    axis = as_axis("stft", axis, signal.ndim)
    if boundary is not None and boundary not in _BOUNDARIES:
        raise ValueError(
            f"stft: Unknown boundary option {boundary!r}. Use None or one of {list(_BOUNDARIES)}."
        )
    if is_equal(signal.size, 0):
        return signal.real, signal.real, signal.astype(dtypes.complex_dtype(signal.dtype))
    signal = jnp.moveaxis(signal, axis, -1)
    cut = _segments("stft", window, nperseg, noverlap, nfft, signal.shape[-1], signal)
    size, onesided = cut.taper.size, _is_onesided("stft", signal, return_onesided)
    if boundary is not None:
        signal = _pad_last(signal, size // 2, size // 2, **_BOUNDARIES[boundary])
    if padded:
        signal = _pad_last(signal, 0, (size - signal.shape[-1]) % cut.step % size)
    spectra = cut.spectra(signal, detrend, onesided) / abs(cut.taper.sum())
    starts = iota(cut.taper.dtype, spectra.shape[-2:-1], 0) * cut.step
    times = (starts + size / 2 if boundary is None else starts) / fs
    return cut.frequencies(fs, onesided), times, jnp.moveaxis(spectra, -1, axis)


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """Return the times and the signal whose `stft` is nearest to `Zxx` in the least-squares sense."""
    given = as_inexact("istft", Zxx)
    if given.ndim < 2 or as_axis("istft", time_axis, given.ndim) == as_axis("istft", freq_axis, given.ndim):
        raise ValueError(f"istft: time_axis and freq_axis must be two different axes of {given.aval}.")
    time_axis, freq_axis = time_axis % given.ndim, freq_axis % given.ndim
    spectra = jnp.moveaxis(given, (time_axis, freq_axis), (-2, -1))
    natural = 2 * spectra.shape[-1] - 2 if input_onesided else spectra.shape[-1]
    size = natural if nperseg is None else nperseg
    # Half a spectrum cannot tell an odd length from the even one before it.
    points = nfft or (size if input_onesided and size == natural + 1 else natural)
    cut = _segments("istft", window, size, noverlap, points, np.inf, given)
    rows = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(spectra, points)[..., :size]
    positions, length = cut.positions(rows.shape[-2]), size + (rows.shape[-2] - 1) * cut.step
    terms = rows * broadcast_to(cut.taper * cut.taper.sum(), rows.shape)
    total = jnp.zeros((*rows.shape[:-2], length), terms.dtype).at[..., positions].add(terms)
    cover = jnp.zeros(length, cut.taper.dtype).at[positions].add(broadcast_to(cut.taper**2, positions.shape))
    signal = total / broadcast_to(jnp.where(cover > 1e-10, cover, 1), total.shape)
    signal = signal[..., size // 2 : length - size // 2] if boundary else signal
    times = iota(cut.taper.dtype, signal.shape[-1:], 0) / fs
    return times, jnp.moveaxis(signal, -1, time_axis - (freq_axis < time_axis))


def _median_power(powers: Array) -> Array:
    """Return the median over segments, divided by what it is on average for exponential draws of mean 1."""
    count = (powers.shape[-2] - 1) // 2 * 2 + 1
    bias: Array | float
    if is_symbolic(count):
        terms = iota(dtypes.real_dtype(powers.dtype), (larger(count, 0),), 0)
        bias = ((1 - 2 * (terms % 2)) / (terms + 1)).sum()
    else:
        bias = sum((-1) ** term / (term + 1) for term in range(count))
    middle = jnp.median(powers.real, -2)
    return (middle + 1j * jnp.median(powers.imag, -2) if powers.dtype in dtypes.COMPLEX else middle) / bias


def _averaged(
    name: str,
    signals: list[Any],
    fs: Any,
    cutting: tuple[Window, int | None, int | None, int | None],
    detrend: Detrend,
    return_onesided: bool,
    scaling: str,
    axis: int,
    average: str,
) -> tuple[Array, Array]:
    """Return the frequencies, and the power of one signal or the cross power of two."""
    if scaling not in ("density", "spectrum") or average not in ("mean", "median"):
        raise ValueError(
            f"{name}: scaling must be 'density' or 'spectrum', and average 'mean' or 'median'; "
            f"got {scaling!r} and {average!r}."
        )
    xs = [jnp.moveaxis(x, axis, -1) for x in promote_dtypes(name, *signals, widen=dtypes.inexact_dtype)]
    outer, length = jnp.broadcast_shapes(*[x.shape[:-1] for x in xs]), larger(*[x.shape[-1] for x in xs])
    if any(is_equal(x.size, 0) for x in xs):
        shape = (*outer, min(x.shape[-1] for x in xs))
        nothing = jnp.moveaxis(jnp.zeros(shape, dtypes.real_dtype(xs[0].dtype)), -1, axis)
        return nothing, nothing
    cut, onesided = _segments(name, *cutting, length, xs[0]), _is_onesided(name, xs[0], return_onesided)
    spectra = jnp.broadcast_arrays(
        *[cut.spectra(_pad_last(x, 0, length - x.shape[-1]), detrend, onesided) for x in xs]
    )
    powers = spectra[0].conj() * spectra[-1]
    powers = powers.real if name == "welch" else powers
    power = powers.mean(-2) if average == "mean" else _median_power(powers)
    power = power / (fs * (cut.taper**2).sum() if scaling == "density" else cut.taper.sum() ** 2)
    if onesided:
        # Each frequency stands for its mirror image too, unless it is its own.
        power = jnp.where(
            2 * iota(dtypes.INT32, power.shape, power.ndim - 1) % cut.nfft == 0, power, 2 * power
        )
    return cut.frequencies(fs, onesided), jnp.moveaxis(power, -1, axis)


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Return the frequencies and the cross power of two signals, averaged over segments."""
    signals, cutting = [x] if y is None else [x, y], (window, nperseg, noverlap, nfft)
    return _averaged("csd", signals, fs, cutting, detrend, return_onesided, scaling, axis, average)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Return the frequencies and the power of a signal, averaged over segments."""
    cutting = window, nperseg, noverlap, nfft
    return _averaged("welch", [x], fs, cutting, detrend, return_onesided, scaling, axis, average)
