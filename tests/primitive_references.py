"""Oracles for the primitives that NumPy has no function for."""

from fractions import Fraction

import ml_dtypes
import numpy as np


def exactly_fused(a, b, c):
    def one(a, b, c):
        if not np.isfinite([a, b, c]).all() or not a or not b:
            return c if np.isfinite([a, b]).all() and np.isinf(c) else a * b + c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        return float(exact) if abs(exact) < 2**1024 - 2**970 else np.inf if exact > 0 else -np.inf

    return np.vectorize(one, [float])(*[x.astype(float) for x in (a, b, c)])


def rounded_to_half(x, exponent_bits, mantissa_bits):
    narrow = x.astype({(5, 10): np.float16, (8, 7): ml_dtypes.bfloat16}[exponent_bits, mantissa_bits])
    flushes = exponent_bits < ml_dtypes.finfo(x.dtype).nexp
    if mantissa_bits >= ml_dtypes.finfo(x.dtype).nmant:
        narrow = np.where(np.isinf(narrow) | (abs(narrow) < 2.0**-14), narrow.astype(x.dtype), x)
    return np.where(flushes & (abs(narrow) < ml_dtypes.finfo(np.float16).tiny), np.copysign(0, x), narrow)


def integers(function):
    """A reference in Python's unbounded integers, which takes the width and wraps its results around."""

    def reference(*xs):
        dtype, bits = xs[0].dtype, 8 * xs[0].itemsize
        wrapped = np.vectorize(lambda *values: function(bits, *map(int, values)) % 2**bits, [f"u{bits // 8}"])
        return wrapped(*xs).view(dtype)

    return reference


def signed(bits, x):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
