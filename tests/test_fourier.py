"""Fourier and cosine transforms."""

import pytest
from call_checks import checks_of, each, raises, table, without_a_row

import pullback.numpy as jnp
import pullback.scipy.fft

CALLS = table(
    each(
        "fft.{}(v); fft.{}(m, 4, 0, 'ortho'); fft.{}(t, 7, norm='forward')", "fft ifft rfft irfft hfft ihfft"
    ),
    each("fft.{}(m); fft.{}(t, (5, 3), (2, 0), 'ortho')", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    each("fft.{}(z); fft.{}(j)", "fft ifft irfft hfft irfftn"),
    each("fft.{}(t); fft.{}(m, 0)", "fftshift ifftshift"),
    each("fft.{}(5); fft.{}(6, p[0])", "fftfreq rfftfreq"),
    each(
        "scipy.fft.{}(v); scipy.fft.{}(m, 2, 4, 0, 'ortho'); scipy.fft.{}(z, 3, 8); scipy.fft.{}(i)",
        "dct idct",
    ),
    each("scipy.fft.{}(t, 3, norm='ortho'); scipy.fft.{}(t, s=(2, 5), norm='forward')", "dctn idctn"),
    """
    fft.fftn(t, (2, 5)); fft.fftn(tile(t, (2, 1, 1, 1))); fft.rfft(m[:0]); fft.fftn(v, axes=()) => v + 0j
    lax.fft(m, "fft", (5, 6)) => fft.fft2(m); lax.fft(z, lax.FftType.IRFFT, (11,)) => fft.irfft(z, 11)
    lax.fft(v, "RFFT", (9,)) => fft.rfft(v); lax.fft(i, "ifft", (8,)) => fft.ifft(i); scipy.fft.dct(v[:1])
    """,
)


@checks_of(CALLS)
def test_matches_numpy(check, call):
    check(call)


def test_every_function_has_a_row():
    assert not without_a_row(jnp.fft.__all__, CALLS, "fft.")
    assert not without_a_row(pullback.scipy.fft.__all__, CALLS, "scipy.fft.")


@raises(
    ("fft.fft(v, 0)", ValueError, "positive"),
    ("fft.fft(v, norm='none')", ValueError, "Invalid norm"),
    ("fft.rfft(z)", ValueError, "real valued"),
    ("fft.fftn(m, axes=(0, 0))", ValueError, "duplicate"),
    ("fft.fft2(m, axes=(0,))", ValueError, "2 axes"),
    ("lax.fft(v, 'fft', (8,))", ValueError, "ends in"),
    ("lax.fft(v, 'dct', (9,))", ValueError, "Unknown FFT type"),
    ("scipy.fft.dct(v, 1)", NotImplementedError, "type=1"),
)
def test_refuses(call, error, words):
    with pytest.raises(error, match=words):
        call.ours(*call.operands)
