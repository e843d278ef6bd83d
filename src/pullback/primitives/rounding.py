"""Primitives that say exactly where a result is rounded."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.expression import Expr
from pullback.core import dtypes
from pullback.core.primitive import builtin
from pullback.core.values import Array
from pullback.primitives.base import Linear
from pullback.primitives.elementwise import Elementwise, Function

_float_info: Any = ml_dtypes.finfo


class ReducePrecision(Elementwise, Linear):
    """Rounds to a narrower format that has no subnormal numbers. Tangents are rounded likewise."""

    accepted = dtypes.FLOATING

    def evaluate(self, x: NDArray[Any], *, exponent_bits: int, mantissa_bits: int) -> NDArray[Any]:
        info, wide = _float_info(x.dtype), x.astype(np.float64)
        if mantissa_bits < info.nmant:
            exponent = np.maximum(np.frexp(wide)[1] - 1, info.minexp)
            steps = np.ldexp(wide, mantissa_bits - exponent)
            # Without a mantissa, the last bit that is kept, which a tie makes even, is the exponent's.
            down = (mantissa_bits == 0) & (abs(steps) == 1.5) & (exponent % 2 == 1)
            wide = np.ldexp(np.where(down, np.trunc(steps), np.rint(steps)), exponent - mantissa_bits)
        if exponent_bits < info.nexp:
            bias = 2 ** (exponent_bits - 1) - 1
            wide = np.where(abs(wide) >= 2.0 ** (bias + 1), np.copysign(np.inf, wide), wide)
            wide = np.where(abs(wide) < 2.0 ** (1 - bias), np.copysign(0, wide), wide)
        return wide

    def element(self, *xs: Expr, **params: Any) -> Expr:
        [x], exponent_bits = xs, params["exponent_bits"]
        info = _float_info(x.dtype)
        bits = scalar.bitcast(x, dtypes.unsigned_dtype(x.dtype))
        sign = bits & (1 << info.bits - 1)
        magnitude = bits ^ sign
        if (dropped := info.nmant - params["mantissa_bits"]) > 0:
            odd = (magnitude >> dropped) & 1
            magnitude = (magnitude + odd + ((1 << dropped - 1) - 1)) >> dropped << dropped
        if exponent_bits < info.nexp:
            bias, new_bias = (1 << info.nexp - 1) - 1, (1 << exponent_bits - 1) - 1
            exponent, infinity = magnitude >> info.nmant, int(np.array(np.inf, x.dtype).view(bits.dtype))
            magnitude = scalar.select(exponent > bias + new_bias, infinity, magnitude)
            magnitude = scalar.select(exponent <= bias - new_bias, 0, magnitude)
        return scalar.select(x.differs(x), x, scalar.bitcast(sign | magnitude, x.dtype))

    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [self.apply(cotangent, **params)]


reduce_precision_p = builtin(ReducePrecision("reduce_precision"))
# NumPy cannot round a product and a sum once, so eager calls compile.
fma_p = Function(
    "fma",
    dtypes.FLOATING,
    None,
    lambda da, out, a, b, c: da * b,
    lambda db, out, a, b, c: a * db,
    lambda dc, *_: dc,
)
