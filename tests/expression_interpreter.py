"""Evaluates scalar expressions with NumPy, so that definitions are tested apart from any back end."""

import numpy as np

from pullback.compiler import expression, scalar


def exact_sum(x, y):
    total = x + y
    moved = total - x
    return total, (x - (total - moved)) + (y - moved)


def sum_rounded_to_odd(x, y):
    """A sum rounded this way can be rounded again without harm (Boldo and Melquiond)."""
    total, error = exact_sum(x, y)
    inexact_and_even = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)


def halves_of(x):
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def fused_multiply_add(x, y, addend):
    if x.dtype == np.float32:
        return sum_rounded_to_odd(x.astype(float) * y, addend.astype(float)).astype(np.float32)
    ordinary = np.isfinite(x) & np.isfinite(y) & np.isfinite(addend) & (x != 0) & (y != 0)
    fallback = np.where(np.isfinite(x) & np.isfinite(y) & np.isinf(addend), addend, x * y + addend)
    # The terms are brought near 1, where the error-free product neither overflows nor underflows.
    (left, left_power), (right, right_power) = np.frexp(x), np.frexp(y)
    power = left_power + right_power
    common = np.where(addend == 0, power, np.maximum(power, np.frexp(addend)[1]))
    product = left * right
    (a, b), (c, d) = halves_of(left), halves_of(right)
    error = ((a * c - product) + a * d + b * c) + b * d
    high, low = exact_sum(np.ldexp(addend, -common), np.ldexp(product, power - common))
    total = high + sum_rounded_to_odd(low, np.ldexp(error, power - common))
    return np.where(ordinary, np.ldexp(total, common), fallback)


def unsigned(x):
    return x.view(f"u{x.dtype.itemsize}")


def shift_right_arithmetic(x, by):
    signed = f"i{x.dtype.itemsize}"
    return (x.view(signed) >> np.minimum(unsigned(by), 8 * x.itemsize - 1).view(signed)).view(x.dtype)


def divide(x, y):
    if x.dtype.kind == "f":
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def leading_zeros(x):
    return sum((unsigned(x) >> shift == 0).astype(x.dtype) for shift in range(8 * x.itemsize))


def convert(x, dtype):
    """A float that is beyond an integer's range gives the nearest end, and NaN gives 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    least, greatest = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    inside = np.where(np.isnan(x), 0, x).astype(dtype)
    return np.where(x >= float(greatest), greatest, np.where(x <= float(least), least, inside))


OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "product": np.multiply,
    "div": divide,
    "rem": lambda x, y: np.where((y == 0) & (x.dtype.kind != "f"), x, np.fmod(x, y)),
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "clz": leading_zeros,
    "population_count": lambda x: np.bitwise_count(unsigned(x)).astype(x.dtype),
    "neg": np.negative,
    "abs": np.abs,
    "fma": fused_multiply_add,
    "sqrt": np.sqrt,
    "round": np.rint,
    "copysign": np.copysign,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": lambda x, by: (unsigned(x) << unsigned(by)).view(x.dtype),
    "shift_right_arithmetic": shift_right_arithmetic,
    "shift_right_logical": lambda x, by: (unsigned(x) >> unsigned(by)).view(x.dtype),
    "select": np.where,
    "rarely": np.where,
    "real": np.real,
    "imag": np.imag,
}


def expand(expr, keep=()):
    """Replace every defined operation, except those in `keep`, by its definition."""
    done = {}

    def visit(expr):
        if expr not in done:
            args = tuple(map(visit, expr.args))
            if expr.op in scalar.REAL_DEFINITIONS and expr.op not in keep:
                done[expr] = visit(scalar.REAL_DEFINITIONS[expr.op](*args))
            else:
                done[expr] = scalar.with_operands(expr, args)
        return done[expr]

    return visit(expr)


def compute(expr, args):
    if expr.op == "constant":
        return np.array([expr.attribute], expr.dtype)
    if expr.op == "convert":
        return convert(args[0], expr.dtype)
    if expr.op == "bitcast":
        return args[0].view(expr.dtype)
    if expr.op == "library":
        return getattr(np, expr.attribute)(args[0].astype(float)).astype(expr.dtype)
    if expr.op == "complex":
        return np.stack(np.broadcast_arrays(*args), axis=-1).view(expr.dtype)[:, 0]
    return OPERATIONS[expr.op](*args)


def evaluate(function, *arrays):
    """Apply a function of expressions, or the operation of that name, to one-dimensional arrays."""
    with expression.session(), np.errstate(all="ignore"):
        values = {expression.node("input", array.dtype, (), k): array for k, array in enumerate(arrays)}
        root = expand(scalar.apply(function, *values) if isinstance(function, str) else function(*values))
        for expr in expression.walk([root]):
            if expr not in values:
                values[expr] = compute(expr, [values[arg] for arg in expr.args])
                assert values[expr].dtype == expr.dtype, expr.op
        return values[root]
