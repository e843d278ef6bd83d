"""The logarithm of a sum of two exponentials, which softplus and every log-likelihood lean on."""

import numpy as np

from pullback.compiler import scalar
from pullback.compiler.expression import Expr
from pullback.core.dtypes import FLOATING
from pullback.core.values import Array
from pullback.primitives.arithmetic import is_finite_p
from pullback.primitives.elementary import logistic_p
from pullback.primitives.elementwise import Function, select


def _element(x: Expr, y: Expr) -> Expr:
    # Equal infinities have no difference, but any finite gap gives the right sum.
    gap = scalar.select(x.equals(y), 0, -abs(x - y))
    return scalar.apply("max", x, y) + scalar.apply("log1p", scalar.apply("exp", gap))


def _weight(own: Array, other: Array) -> Array:
    return logistic_p.apply(select((own == other) & ~is_finite_p.apply(own), 0, own - other))


logaddexp_p = Function(
    "logaddexp",
    FLOATING,
    np.logaddexp,
    lambda dx, out, x, y: dx * _weight(x, y),
    lambda dy, out, x, y: dy * _weight(y, x),
    element=_element,
)
