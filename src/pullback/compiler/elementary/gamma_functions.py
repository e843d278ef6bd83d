"""The logarithm of the gamma function, and its derivative.

Both have one polynomial from 1 to 4, with the roots factored out, and Stirling's series beyond. A smaller
argument is raised by one, and a negative one is reflected.
"""

import math
from fractions import Fraction

from pullback.compiler.elementary import special_coefficients as coefficients
from pullback.compiler.elementary.toolkit import fitted, pieces, real_definition
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, rarely, select

_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468196204")


def _variable(size: Expr) -> Expr:
    """Return the variable of the polynomial that serves a positive argument."""
    raised, large = select(size < 1, size + 1, size), size > 4
    return select(large, 1, raised - 2) / select(large, size, raised + 2)


@real_definition
def lgamma(x: Expr) -> Expr:
    size = abs(x)
    variable = _variable(size)
    logarithm = apply("log", size)
    # The roots come from the argument itself, since raising it rounds.
    middle = (size - 1) * select(size < 1, size, size - 2) * fitted(variable, coefficients.LGAMMA)
    remainder = fma(
        variable, fitted(variable * variable, coefficients.STIRLING), math.log(2 * math.pi / math.e) / 2
    )
    stirling = fma(size - 0.5, logarithm - 1, remainder)
    direct = select(size > 4, stirling, select(size < 1, middle - logarithm, middle))

    offset = size - apply("round", size)
    square = offset * offset
    sine = abs(offset) * fma(fitted(square, coefficients.SINC), square, 1)
    # Below 1, the logarithm of the size cancels against the one in `direct`.
    reflected = -apply("log", select(size < 1, sine, sine * size)) - select(size < 1, middle, direct)
    return rarely(x < 0, select(offset.equals(0) | size.equals(math.inf), math.inf, reflected), direct)


@real_definition
def digamma(x: Expr) -> Expr:
    size = abs(x)
    variable = _variable(size)
    root, root_error = pieces(_DIGAMMA_ROOT, 2, x.dtype)
    past_root = select(size < 1, size - (root - 1), size - root) - root_error
    series = fma(variable, fitted(variable, coefficients.DIGAMMA_TAIL), apply("log", size))
    at_raised = select(size > 4, series, past_root * fitted(variable, coefficients.DIGAMMA))
    reciprocal = 1 / x

    offset = size - apply("round", size)
    square = offset * offset
    cotangent = fma(square, -4, 1) * fma(fitted(square, coefficients.COT_PI), square, 1) / offset
    reflected = select(size < 1, at_raised, at_raised - reciprocal) + cotangent
    direct = select(size < 1, at_raised - reciprocal, at_raised)
    return rarely(x < 0, select(offset.equals(0), math.nan, reflected), direct)
