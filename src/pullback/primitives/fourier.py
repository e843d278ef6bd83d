"""The discrete Fourier transform over trailing axes, by SciPy or, in compiled code, by generated passes."""

import importlib
import operator
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder
from pullback.compiler.fourier import radices, transform
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger, smaller
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.primitives.arithmetic import conj_p, mul_p, real_p
from pullback.primitives.base import Linear
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import pad
from pullback.primitives.structure import broadcast_to, full, iota, moveaxis

# Beyond this many elements, passes over the whole array are slower than SciPy's blocks.
_LARGEST_GENERATED = 1 << 20


class FftType(IntEnum):
    """Forward and inverse transforms of complex signals, and of real ones, which halve the last axis."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def half_spectrum(lengths: Shape) -> Shape:
    """Return the shape of the transform of a real signal."""
    return (*lengths[:-1], lengths[-1] // 2 + smaller(lengths[-1], 1))


@cache
def _routine(fft_type: FftType, suffix: str) -> Any:
    return getattr(importlib.import_module("scipy.fft"), fft_type.name.lower() + suffix)


class Fft(Linear):
    """`fft_lengths` is the shape of the signal. The inverse transforms divide by its size."""

    calls_library = True

    def result_type(self, x: ShapedArray, *, fft_type: FftType, fft_lengths: Shape) -> ShapedArray:
        self.require(x.dtype, dtypes.FLOATING - dtypes.HALF if fft_type is FftType.RFFT else dtypes.COMPLEX)
        before = half_spectrum(fft_lengths) if fft_type is FftType.IRFFT else fft_lengths
        after = half_spectrum(fft_lengths) if fft_type is FftType.RFFT else fft_lengths
        if x.shape[-len(before) :] != before:
            raise ValueError(
                f"fft: an {fft_type.name} with fft_lengths {fft_lengths} needs an input whose shape ends in "
                f"{before}, got {x}. Pad or slice it, or use jax.numpy.fft, which does."
            )
        dtype = (dtypes.real_dtype if fft_type is FftType.IRFFT else dtypes.complex_dtype)(x.dtype)
        return x.update((*x.shape[: -len(before)], *after), dtype, False)

    def evaluate(self, x: NDArray[Any], *, fft_type: FftType, fft_lengths: Shape) -> Any:
        if not x.size:
            return np.zeros(
                self.result_type(
                    ShapedArray(x.shape, x.dtype), fft_type=fft_type, fft_lengths=fft_lengths
                ).shape
            )
        if len(fft_lengths) == 1:
            return _routine(fft_type, "")(x, fft_lengths[0])
        return _routine(fft_type, "n")(x, fft_lengths)

    def transpose(self, cotangent: Array, x: Any, *, fft_type: FftType, fft_lengths: Shape) -> list[Array]:
        # The matrix of a complex transform is symmetric.
        if fft_type in (FftType.FFT, FftType.IFFT):
            return [fft(cotangent, fft_type, fft_lengths)]
        length, kept = fft_lengths[-1], half_spectrum(fft_lengths)[-1]
        if fft_type is FftType.RFFT:
            whole = pad(cotangent, 0, [*[(0, 0, 0)] * (cotangent.ndim - 1), (0, length - kept, 0)])
            return [real_p.apply(fft(whole, FftType.FFT, fft_lengths))]
        # Each frequency stands for its mirror image too, unless it is its own.
        number, real = iota(dtypes.INT32, (kept,), 0), array_type((), cotangent.dtype)
        copies = select((number == 0) | (2 * number == length), full(real, 1), 2)
        weights = convert(copies / full(real, larger(prod(fft_lengths), 1)), x.aval.dtype)
        weights = broadcast_to(weights, x.aval.shape)
        return [mul_p.apply(conj_p.apply(fft(cotangent, FftType.RFFT, fft_lengths)), weights)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], **params: Any
    ) -> tuple[Array, int]:
        position = dims[0] if dims[0] < xs[0].ndim - len(params["fft_lengths"]) else 0
        return self.apply(moveaxis(xs[0], dims[0], position), **params), position

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, **params: Any) -> Tensor:
        lengths, kind = tuple(map(operator.index, params["fft_lengths"])), params["fft_type"]
        is_small = not is_symbolic(x.size) and 0 < x.size <= _LARGEST_GENERATED
        if is_small and all(radices(length) is not None for length in lengths):
            is_inverse, is_real = kind in (FftType.IFFT, FftType.IRFFT), kind in (FftType.RFFT, FftType.IRFFT)
            return transform(k, x, lengths, out.shape, is_inverse, is_real)

        def call(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
            outputs[0][...] = self.evaluate(inputs[0], **params)

        return k.call_host(call, [x], [out])[0]


fft_p = builtin(Fft("fft"))


def fft(x: Array, fft_type: FftType, lengths: Sequence[int]) -> Array:
    """Return a transform over the last axes, in single precision at least. `RFFT` needs a real `x`."""
    dtype = dtypes.complex_dtype(x.dtype)
    x = convert(x, dtypes.real_dtype(dtype) if fft_type is FftType.RFFT else dtype)
    return fft_p.apply(x, fft_type=fft_type, fft_lengths=tuple(lengths)) if lengths else x
