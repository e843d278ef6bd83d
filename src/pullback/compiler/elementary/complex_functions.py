"""Transcendental functions of a complex variable. On a branch cut, the sign of zero picks the side.

The hyperbolic tangent and the inverse functions follow W. Kahan, "Branch Cuts for Complex Elementary
Functions". Errors are a few ULP of the result's magnitude.
"""

import math

from pullback.compiler.elementary.complex_arithmetic import Magnitude, larger_part, parts
from pullback.compiler.elementary.toolkit import LAYOUTS, LN2, at_least, at_most, complex_definition, copysign
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, imag, make_complex, real, select


def _mirrored(z: Expr) -> Expr:
    """Swap the parts. Before and after an odd function, this turns it from hyperbolic to circular or back."""
    return make_complex(imag(z), real(z))


def _times(factor: Expr, vanishing: Expr) -> Expr:
    """Return the product, which is zero where `vanishing` is, even if `factor` is not finite."""
    return select(vanishing.equals(0), vanishing * copysign(1, factor), factor * vanishing)


def _finite_or_zero(angle: Expr, irrelevant: Expr) -> Expr:
    """Replace an angle that has no sine by zero, where the result does not depend on it."""
    return select(irrelevant & ~(abs(angle) < math.inf), 0, angle)


def _exponential(name: str, x: Expr, angle: Expr) -> Expr:
    # The radius may overflow where its products with the sine and cosine do not, so it goes in two factors.
    large = x > LAYOUTS[x.dtype].bias * LN2
    radius = apply(name, select(large, x * 0.5, x))
    rest = select(large, radius, 1)
    angle = _finite_or_zero(angle, x.equals(-math.inf))
    sine = select(angle.equals(0), angle, apply("sin", angle) * radius * rest)
    return make_complex(apply("cos", angle) * radius * rest, sine)


@complex_definition
def exp(z: Expr) -> Expr:
    return _exponential("exp", *parts(z))


@complex_definition
def exp2(z: Expr) -> Expr:
    return _exponential("exp2", real(z), imag(z) * LN2)


@complex_definition
def expm1(z: Expr) -> Expr:
    x, y = parts(z)
    whole, half_sine = exp(z), apply("sin", y * 0.5)
    near = fma(apply("expm1", x), apply("cos", y), half_sine * half_sine * -2)
    return make_complex(select(abs(x) < 1, near, real(whole) - 1), imag(whole))


@complex_definition
def logistic(z: Expr) -> Expr:
    negative = real(z) < 0
    small = exp(select(negative, z, -z))
    return select(negative, small, 1) / (small + 1)


def _logarithm(z: Expr, excess: Expr) -> Expr:
    """Return the logarithm, given `abs(z)**2 - 1` without the cancellation that forming it would suffer."""
    size = select(abs(excess) < 0.75, apply("log1p", excess) * 0.5, Magnitude(z).log())
    return make_complex(size, apply("atan2", imag(z), real(z)))


@complex_definition
def log(z: Expr) -> Expr:
    x, y = abs(real(z)), abs(imag(z))
    larger, smaller = at_least(x, y), at_most(y, x)
    return _logarithm(z, fma(smaller, smaller, fma(larger, larger, -1)))


@complex_definition
def log2(z: Expr) -> Expr:
    return make_complex(*[part * (1 / LN2) for part in parts(log(z))])


@complex_definition
def log1p(z: Expr) -> Expr:
    x, y = parts(z)
    return _logarithm(make_complex(x + 1, y), fma(y, y, fma(x, x, x * 2)))


@complex_definition
def pow_(z: Expr, w: Expr) -> Expr:
    return select(w.equals(0), 1, select(z.equals(0) & (real(w) > 0), 0, exp(w * log(z))))


def _hyperbolic_factors(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return sinh(x) and cosh(x), both divided by a third value so that they overflow late."""
    large = abs(x) > LAYOUTS[x.dtype].bias * LN2
    x = select(large, x * 0.5, x)
    cosine = apply("cosh", x)
    return apply("sinh", x), cosine, select(large, cosine * 2, 1)


@complex_definition
def sinh(z: Expr) -> Expr:
    sine, cosine, rest = _hyperbolic_factors(real(z))
    y = imag(z)
    return make_complex(
        _times(apply("cos", y), sine) * rest, select(y.equals(0), y, apply("sin", y) * cosine * rest)
    )


@complex_definition
def cosh(z: Expr) -> Expr:
    x, y = parts(z)
    sine, cosine, rest = _hyperbolic_factors(x)
    imaginary = select(y.equals(0), _times(x, y), _times(apply("sin", y), sine) * rest)
    return make_complex(apply("cos", y) * cosine * rest, imaginary)


@complex_definition
def tanh(z: Expr) -> Expr:
    x, y = parts(z)
    tangent = apply("tan", _finite_or_zero(y, abs(x).equals(math.inf)))
    secant_squared, sine = fma(tangent, tangent, 1), apply("sinh", x)
    divisor = fma(secant_squared * sine, sine, 1)
    numerator = secant_squared * sine * apply("sqrt", fma(sine, sine, 1))
    near = make_complex(numerator / divisor, tangent / divisor)
    far = make_complex(copysign(1, x), tangent * 4 / secant_squared * apply("exp", abs(x) * -2))
    flat = abs(x) > (LAYOUTS[x.dtype].fraction_bits + 5) * LN2 / 2
    return select(flat & tangent.equals(tangent), far, select(flat, complex(math.nan, math.nan), near))


@complex_definition
def sin(z: Expr) -> Expr:
    return _mirrored(sinh(_mirrored(z)))


@complex_definition
def cos(z: Expr) -> Expr:
    return cosh(make_complex(-imag(z), real(z)))


@complex_definition
def tan(z: Expr) -> Expr:
    return _mirrored(tanh(_mirrored(z)))


def _is_remote(z: Expr) -> Expr:
    """Return whether 1 is negligible beside `z`."""
    limit = 1 / LAYOUTS[real(z).dtype].epsilon
    return (abs(real(z)) > limit) | (abs(imag(z)) > limit)


def _arcsine_parts(z: Expr) -> tuple[Expr, Expr, Expr]:
    """Return sqrt(1 - z), sqrt(1 + z) and the imaginary part of asin(z)."""
    x, y = parts(z)
    below, above = apply("sqrt", make_complex(1 - x, -y)), apply("sqrt", make_complex(1 + x, y))
    near = apply("asinh", fma(real(below), imag(above), -(imag(below) * real(above))))
    return below, above, copysign(select(_is_remote(z), Magnitude(z).log() + LN2, near), y)


@complex_definition
def asin(z: Expr) -> Expr:
    below, above, height = _arcsine_parts(z)
    cosine = fma(real(below), real(above), -(imag(below) * imag(above)))
    return make_complex(apply("atan2", real(z), select(_is_remote(z), abs(imag(z)), cosine)), height)


@complex_definition
def acos(z: Expr) -> Expr:
    below, above, height = _arcsine_parts(z)
    remote = _is_remote(z)
    angle = apply("atan2", select(remote, abs(imag(z)), real(below)), select(remote, real(z), real(above)))
    return make_complex(select(remote, angle, angle * 2), -height)


@complex_definition
def asinh(z: Expr) -> Expr:
    return _mirrored(asin(_mirrored(z)))


@complex_definition
def acosh(z: Expr) -> Expr:
    angle, height = parts(acos(z))
    return make_complex(abs(height), copysign(angle, imag(z)))


@complex_definition
def atanh(z: Expr) -> Expr:
    x, y = parts(z)
    size, gap = abs(x), 1 - abs(x)
    # Beside the poles the squared distance underflows, and the quotient's root will do.
    at_pole = gap.equals(0) & (abs(y) < LAYOUTS[x.dtype].epsilon)
    regular = apply("log1p", size * 4 / fma(gap, gap, y * y)) * 0.25
    stretch = select(at_pole, (LN2 - apply("log", abs(y))) * 0.5, regular)
    near = make_complex(copysign(stretch, x), apply("atan2", y * 2, fma(-y, y, gap * (1 + size))) * 0.5)
    infinite = size.equals(math.inf) | abs(y).equals(math.inf)
    far = make_complex(
        copysign(select(infinite, 0, real(1 / z)), x), select(y.equals(y), copysign(math.pi / 2, y), y)
    )
    return select(_is_remote(z), far, near)


@complex_definition
def atan(z: Expr) -> Expr:
    return _mirrored(atanh(_mirrored(z)))


@complex_definition
def atan2(y: Expr, x: Expr) -> Expr:
    """Return `-i log((x + iy) / sqrt(x**2 + y**2))`, which extends the real function."""
    # The angle does not depend on the scale, and at this one the squares stay in range.
    size = at_least(larger_part(x), larger_part(y))
    a, b, c, d = (part / size for part in (*parts(x), *parts(y)))
    forward, backward = make_complex(a - d, b + c), make_complex(a + d, b - c)
    logarithm = log(forward / apply("sqrt", forward * backward))
    on_real_axes = imag(x).equals(0) & imag(y).equals(0)
    real_angle = make_complex(apply("atan2", real(y), real(x)), 0)
    return select(on_real_axes, real_angle, make_complex(imag(logarithm), -real(logarithm)))
