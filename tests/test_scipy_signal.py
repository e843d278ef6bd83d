"""Signal processing, interpolation and integration against SciPy."""

import numpy as np
import pytest
from call_checks import OPERANDS, checks_of, each, raises, table, without_a_row

import pullback
from pullback.scipy import interpolate, signal

MODES = "full same valid"
SIGNAL = table(
    *[
        each(f"{name}(m, m[:2, :3].T, '{{}}'); {name}(m[1:3, :4], z, '{{}}')", MODES)
        for name in ("convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d")
    ],
    each("convolve2d(m, t[0], 'same', '{}'); correlate2d(m, t[0], 'full', '{}')", "wrap symm"),
    each("stft(long, 2.0, nperseg=32, noverlap=20, boundary={})", "'zeros' 'even' 'odd' 'constant' None"),
    """
    convolve2d(m, t[0], fillvalue=2); convolve(t, t[:, :2], method="fft"); correlate(w, v, "same", "fft")
    fftconvolve(m, m[:1, :3], "same", 1); fftconvolve(m, m[:, :3], "valid", axes=[1]); convolve(t, t[:, :2])
    detrend(v); detrend(m, 0, "constant"); detrend(t, 1); detrend(v, bp=[3, 8]); detrend(z)
    stft(long.T, window="hamming", nperseg=31, nfft=40, detrend="linear", padded=False, axis=0)
    stft(z, window=p[:4], nperseg=4, return_onesided=False); stft(v, nperseg=4, detrend=lambda x: 2 * x)
    istft(z); istft(t, 2.0, "hamming", 5, 2, boundary=False)[1]; istft(z, window=p[:3], input_onesided=False)
    istft(t, nperseg=4, nfft=6, time_axis=0, freq_axis=2); istft(t, time_axis=1, freq_axis=0, window="boxcar")
    welch(long); welch(long.T, 3.0, ("tukey", 0.3), 33, 5, 41, "linear", scaling="spectrum", axis=0)
    welch(long, nperseg=64, average="median"); welch(z, nperseg=4, return_onesided=False, detrend=False)
    csd(long, long[::-1, :600], nperseg=50); csd(v, p, window=p[:4], average="median")
    """,
)
SIGNAL = table(*[f"scipy.signal.{call.text}" for call in SIGNAL])
MAP = "scipy.ndimage.map_coordinates"
GRID = "scipy.interpolate.RegularGridInterpolator((sort(v[:5]), -cumsum(p[:6]) + 1)"
CALLS = SIGNAL + table(
    *[
        f"{MAP}(m, [6 * v, 5 * p], {order}, '{mode}', 2) => "
        f"{MAP}(m, [6 * v, 5 * p], None, {order}, '{theirs}', 2)"
        for order in (0, 1)
        for mode, theirs in {
            "constant": "grid-constant",
            "wrap": "grid-wrap",
            "nearest": "nearest",
            "mirror": "mirror",
            "reflect": "reflect",
        }.items()
    ],
    f"""
    {MAP}(u, [30 * p], 1) => {MAP}(u, [30 * p], order=1)
    {MAP}(z, 2 * t, 1, 'mirror') => {MAP}(z, 2 * t, None, 1, 'mirror')
    {GRID}, m, bounds_error=False, fill_value=3)(t.reshape(3, 4, 2))
    {GRID}, m, "nearest", False, None)((w[:, None], v)); {GRID}, stack([m, -m], -1), "linear", False, None)(w)
    scipy.integrate.trapezoid(m, cumsum(p[:5]), axis=0)
    """,
)


@checks_of(CALLS)
def test_matches_scipy(check, call):
    check(call)


def test_every_function_has_a_row():
    names = [name for name, value in vars(signal).items() if callable(value) and name[0] != "_"]
    assert not without_a_row(names, CALLS, "scipy.signal.")


def test_an_interpolator_passes_through_jit():
    function = interpolate.RegularGridInterpolator([np.float32([0, 2])], np.float32([1, 5]))
    values = pullback.jit(lambda f, x: f(x))(function, np.float32([-1, 0.5, 2]))
    np.testing.assert_array_equal(values, [np.nan, 2, 5])


def test_spectra_say_what_they_change():
    with pytest.warns(UserWarning, match="using 9"):
        assert signal.welch(OPERANDS["v"])[1].shape == (5,)
    with pytest.warns(UserWarning, match="complex"):
        assert signal.stft(OPERANDS["z"][0], nperseg=4)[0].shape == (4,)


@raises(
    ("scipy.signal.convolve(v, m)", ValueError, "same number of dimensions"),
    ("scipy.signal.convolve(m, m.T, 'valid')", ValueError, "at least as large"),
    ("scipy.signal.detrend(v, bp=10)", ValueError, "breakpoints"),
    ("scipy.signal.stft(v, nperseg=4, noverlap=4)", ValueError, "noverlap=4"),
    ("scipy.signal.welch(v, window=w, nperseg=3)", ValueError, "nperseg=3"),
    (f"{MAP}(v, [w], 3)", NotImplementedError, "order=3"),
    (f"{MAP}(m, [w], 1)", ValueError, "each of its axes"),
    (f"{GRID}, m.T)", ValueError, "leading axes"),
    (f"{GRID}, m)(v)", ValueError, "2 dimensions"),
)
def test_refuses(call, error, words):
    with pytest.raises(error, match=words):
        call.ours(*call.operands)
