"""Complex arithmetic, order, magnitude and square root, on pairs of reals."""

import math

from pullback.compiler import scalar
from pullback.compiler.elementary.toolkit import LAYOUTS, at_least, complex_definition, copysign, either
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, imag, make_complex, real, select


def parts(z: Expr) -> tuple[Expr, Expr]:
    """Return the real and imaginary parts."""
    return real(z), imag(z)


def larger_part(z: Expr) -> Expr:
    """Return the greater magnitude of the two parts."""
    return at_least(abs(real(z)), abs(imag(z)))


@complex_definition
def add(z: Expr, w: Expr) -> Expr:
    return make_complex(real(z) + real(w), imag(z) + imag(w))


@complex_definition
def sub(z: Expr, w: Expr) -> Expr:
    return make_complex(real(z) - real(w), imag(z) - imag(w))


@complex_definition
def neg(z: Expr) -> Expr:
    return make_complex(-real(z), -imag(z))


@complex_definition
def mul(z: Expr, w: Expr) -> Expr:
    (a, b), (c, d) = parts(z), parts(w)
    # Fusing the imaginary part would make z * conj(z) not quite real, and z * w differ from w * z.
    return make_complex(scalar.fma(a, c, -(b * d)), a * d + b * c)


@complex_definition
def fma(z: Expr, w: Expr, addend: Expr) -> Expr:
    (a, b), (c, d) = parts(z), parts(w)
    return make_complex(
        scalar.fma(a, c, scalar.fma(-b, d, real(addend))), scalar.fma(a, d, scalar.fma(b, c, imag(addend)))
    )


@complex_definition
def div(z: Expr, w: Expr) -> Expr:
    """Return the quotient by Smith's method, which squares nothing."""
    size = at_least(larger_part(z), larger_part(w))
    layout = LAYOUTS[size.dtype]
    # A common factor keeps the sums below from overflowing, and from losing digits among the subnormals.
    lift = 4 / layout.epsilon
    factor = select(size < lift, lift, either(size < 2.0**layout.bias, 1, 0.5, size.dtype))
    a, b, c, d = (part * factor for part in (*parts(z), *parts(w)))
    # Multiplying both numbers by -i brings the divisor's larger part first.
    turn = abs(c) < abs(d)
    a, b, c, d = select(turn, b, a), select(turn, -a, b), select(turn, d, c), select(turn, -c, d)
    by_zero = c.equals(0) & d.equals(0)
    ratio = d / c
    divisor = select(by_zero, 0, scalar.fma(d, ratio, c))
    return make_complex(
        select(by_zero, a, scalar.fma(b, ratio, a)) / divisor,
        select(by_zero, b, scalar.fma(-a, ratio, b)) / divisor,
    )


@complex_definition
def eq(z: Expr, w: Expr) -> Expr:
    return real(z).equals(real(w)) & imag(z).equals(imag(w))


@complex_definition
def ne(z: Expr, w: Expr) -> Expr:
    return real(z).differs(real(w)) | imag(z).differs(imag(w))


@complex_definition
def lt(z: Expr, w: Expr) -> Expr:
    return select(real(z).equals(real(w)), imag(z) < imag(w), real(z) < real(w))


@complex_definition
def le(z: Expr, w: Expr) -> Expr:
    return select(real(z).equals(real(w)), imag(z) <= imag(w), real(z) < real(w))


@complex_definition
def min_(z: Expr, w: Expr) -> Expr:
    return select(ne(z, z) | (le(z, w) & eq(w, w)), z, w)


@complex_definition
def max_(z: Expr, w: Expr) -> Expr:
    return select(ne(z, z) | (le(w, z) & eq(w, w)), z, w)


class Magnitude:
    """The absolute value of a complex number, times a power of four that keeps its square in range."""

    def __init__(self, z: Expr) -> None:
        size = larger_part(z)
        self._step = 3 * (LAYOUTS[size.dtype].bias + 1) // 4
        self._huge, self._tiny = size > 2.0 ** (self._step // 2), size < 2.0 ** -(self._step // 2)
        self._dtype = size.dtype
        x, y = (part * self.factor(1) for part in parts(z))
        infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
        self.scaled = select(infinite, math.inf, apply("sqrt", scalar.fma(x, x, y * y)))

    def _choose(self, if_huge: float, if_tiny: float, otherwise: float) -> Expr:
        return select(self._huge, if_huge, either(self._tiny, if_tiny, otherwise, self._dtype))

    def factor(self, power: float) -> Expr:
        """Return the factor in `scaled`, raised to `power`."""
        return self._choose(2.0 ** (-self._step * power), 2.0 ** (self._step * power), 1)

    def log(self) -> Expr:
        """Return the logarithm of the absolute value."""
        shift = self._step * math.log(2)
        return apply("log", self.scaled) + self._choose(shift, -shift, 0)


@complex_definition
def abs_(z: Expr) -> Expr:
    magnitude = Magnitude(z)
    return magnitude.scaled * magnitude.factor(-1)


@complex_definition
def sqrt(z: Expr) -> Expr:
    x, y = parts(z)
    magnitude = Magnitude(z)
    mean = scalar.fma(abs(x), magnitude.factor(1), magnitude.scaled) * 0.5
    larger = apply("sqrt", mean) * magnitude.factor(-0.5)
    smaller = select(larger.equals(0), 0, abs(y) / (larger * 2))
    root = make_complex(select(x < 0, smaller, larger), copysign(select(x < 0, larger, smaller), y))
    return select(abs(y).equals(math.inf), make_complex(abs(y), y), root)


@complex_definition
def rsqrt(z: Expr) -> Expr:
    root = sqrt(z)
    return select(larger_part(root).equals(math.inf), 0, 1 / root)
