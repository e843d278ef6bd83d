"""The discrete Fourier transform."""

from collections.abc import Sequence

from pullback.core import dtypes
from pullback.core.types import as_shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.primitives import fourier
from pullback.primitives.fourier import FftType

__all__ = ["FftType", "fft"]


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """Transform the last axes of `x`. `fft_lengths` is their shape in the signal, not in the spectrum."""
    kind = FftType.__members__.get(fft_type.upper()) if isinstance(fft_type, str) else fft_type
    if not isinstance(kind, FftType):
        error = ValueError if isinstance(fft_type, str) else TypeError
        raise error(
            f"fft: Unknown FFT type {fft_type!r}. Give a FftType, or 'fft', 'ifft', 'rfft' or 'irfft'."
        )
    operand = as_array(x)
    if kind is FftType.RFFT and operand.dtype in dtypes.COMPLEX:
        raise ValueError(
            f"fft: only real valued inputs are supported for rfft, got {operand.aval}. Use 'fft'."
        )
    return fourier.fft(operand, kind, as_shape(fft_lengths))
