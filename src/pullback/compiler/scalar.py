"""Builds scalar expressions, folding what can be folded without changing a bit of the result.

A Python number among the operands takes the dtype of the others. Complex values become pairs of reals
and 16-bit floats are computed in float32, so a back end meets neither in arithmetic.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from pullback.compiler import index
from pullback.compiler.expression import INDEX, Expr, Operand, constant, node
from pullback.core import dtypes
from pullback.core.dimensions import at_most, larger, smaller
from pullback.core.dtypes import BOOL, FLOAT32, DType

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
_INDEX_OPERATIONS = COMPARISONS | {"add", "sub", "mul", "min", "max"}
# Python's doubles round these to float32 exactly as float32 arithmetic would.
_FOLDS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "xor")
} | {"and": operator.and_, "or": operator.or_}

# Operations that are defined by others, by name. Real ones are expanded only when code is emitted, which
# keeps the passes' work small; complex ones are expanded at once.
REAL_DEFINITIONS: dict[str, Callable[..., Expr]] = {}
COMPLEX_DEFINITIONS: dict[str, Callable[..., Expr]] = {}


def _as_expressions(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    for operand in operands:
        if type(operand) is not Expr:
            dtype = next(x.dtype for x in operands if isinstance(x, Expr))
            return tuple([x if isinstance(x, Expr) else constant(x, dtype) for x in operands])
    return operands  # type: ignore[return-value]


def apply(op: str, *operands: Operand) -> Expr:
    """Return the operation `op` on operands of one dtype.

    Floats have add, sub, mul, div, rem, neg, abs, fma, sqrt, floor, ceil, round (to even), copysign, min and
    max (which pass on NaN) and `REAL_DEFINITIONS`. Integers have add to abs, min, max, and, or, xor, not,
    the three shifts, population_count and clz, with XLA's results for zero divisors and oversized shifts.
    """
    args = _as_expressions(operands)
    dtype = args[0].dtype
    if dtype is INDEX:
        return index.linear([(args[0], -1)]) if op == "neg" else index.apply(op, *args)
    if dtype in dtypes.COMPLEX:
        return COMPLEX_DEFINITIONS[op](*args)
    if dtype in dtypes.HALF:
        wide = apply(op, *[convert(arg, FLOAT32) for arg in args])
        return wide if op in COMPARISONS else convert(wide, dtype)
    if dtype is BOOL:
        op = {"min": "and", "mul": "and", "max": "or", "add": "or"}.get(op, op)
    return _simplified(op, args) or node(op, BOOL if op in COMPARISONS else dtype, args)


Expr.apply = staticmethod(apply)


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    x, y, dtype = args[0], args[-1], args[0].dtype
    if op in _FOLDS and x.op == y.op == "constant":
        return constant(_FOLDS[op](*[arg.attribute for arg in args]), BOOL if op in COMPARISONS else dtype)
    if op in ("neg", "not"):
        if x.op == "constant":
            return constant(not x.attribute if dtype is BOOL else ~x.attribute, dtype)
        return x.args[0] if x.op == op else None
    if op == "add" and "product" in (x.op, y.op):
        return apply("fma", *y.args, x) if y.op == "product" else apply("fma", *x.args, y)
    if op == "product" and any(arg.op == "constant" and arg.attribute == 1 for arg in args):
        return x * y
    if op == "fma":
        factors = [a for a, b in (args[:2], args[1::-1]) if b.op == "constant" and b.attribute == 1]
        return factors[0] + y if factors else None
    if op == "eq" and x is y and dtype in dtypes.INTEGER:
        return constant(True, BOOL)
    if dtype in dtypes.INTEGER and op in _INDEX_OPERATIONS and (exact := _on_indices(op, x, y)):
        return exact
    if x.op == "constant" and op in ("add", "mul", "and", "or"):
        x, y = y, x
    if y.op != "constant" or len(args) != 2:
        return None
    value: float = y.attribute
    if dtype is BOOL and op in ("and", "or"):
        return x if value == (op == "and") else y
    if value == 1 and op in ("mul", "div"):
        return x
    if dtype in dtypes.INTEGER:
        return x if value == 0 and op in ("add", "sub", "or", "xor") else None
    if op == "div" and abs(math.frexp(value)[0]) == 0.5 and 1e-30 < abs(value) < 1e30:
        return x * (1 / value)
    return None


def _as_index(x: Expr) -> Expr | None:
    if x.op == "constant":
        return index.index(x.attribute) if abs(x.attribute) < 2**31 else None
    return x.args[0] if x.op == "convert" and x.args[0].dtype is INDEX and _fits(x.args[0], x.dtype) else None


def _fits(position: Expr, dtype: DType) -> bool:
    least, greatest = dtypes.extremes(dtype)
    return at_most(max(int(least), -(2**62)), position.low) and at_most(
        position.high, min(int(greatest), 2**62)
    )


def _on_indices(op: str, x: Expr, y: Expr) -> Expr | None:
    """Keep arithmetic on loop counters in index form, so that an access through it stays contiguous."""
    left, right = _as_index(x), _as_index(y)
    if left is None or right is None:
        return None
    result = index.apply(op, left, right)
    if op in COMPARISONS:
        return result
    return convert(result, x.dtype) if _fits(result, x.dtype) else None


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """Return one of two values; both are evaluated."""
    x, y = _as_expressions((if_true, if_false))
    if condition.op == "constant" or x is y:
        return x if x is y or condition.attribute else y
    if x.dtype in dtypes.COMPLEX:
        return make_complex(select(condition, real(x), real(y)), select(condition, imag(x), imag(y)))
    return node("select", x.dtype, (condition, x, y), None, smaller(x.low, y.low), larger(x.high, y.high))


def convert(x: Expr, dtype: DType) -> Expr:
    """Return `x` as another dtype. Floats saturate when they become integers, and NaN becomes 0."""
    source = x.dtype
    if source is dtype:
        return x
    if dtype is INDEX:
        return _to_index(x)
    if dtype is BOOL:
        return x.differs(0)
    if dtype in dtypes.COMPLEX:
        parts = dtypes.real_dtype(dtype)
        return make_complex(convert(real(x), parts), convert(imag(x), parts))
    if source in dtypes.COMPLEX:
        return convert(real(x), dtype)
    if x.op == "constant" and (source not in dtypes.FLOATING or dtype in dtypes.FLOATING):
        if dtype in dtypes.INTEGER or not isinstance(x.attribute, int) or abs(x.attribute) < 2**53:
            return constant(x.attribute, dtype)
    if source in dtypes.INTEGER and dtype in dtypes.INTEGER and (position := _as_index(x)):
        return convert(position, dtype)
    if source in dtypes.HALF and dtype is not FLOAT32:
        return convert(convert(x, FLOAT32), dtype)
    return node("convert", dtype, (x,))


def _to_index(x: Expr) -> Expr:
    if position := _as_index(x):
        return position
    # No array has this many elements, and sums of such indices cannot overflow.
    limit = 2**47
    least, greatest = dtypes.extremes(x.dtype)
    if greatest > limit and not (x.op == "min" and x.args[1] is constant(limit, x.dtype)):
        x = node("max", x.dtype, (x, constant(max(least, -limit), x.dtype)))
        x = node("min", x.dtype, (x, constant(limit, x.dtype)))
    return node("convert", INDEX, (x,), None, max(int(least), -limit), min(int(greatest), limit))


def bitcast(x: Expr, dtype: DType) -> Expr:
    """Return the bits of `x` as a dtype of the same width."""
    if x.dtype is dtype:
        return x
    if x.op == "bitcast":
        return bitcast(x.args[0], dtype)
    if x.op == "constant" and dtype in dtypes.INTEGER:
        return constant(np.array(x.attribute, x.dtype).view(dtype).item(), dtype)
    return node("bitcast", dtype, (x,))


def make_complex(real_part: Expr, imaginary_part: Operand) -> Expr:
    """Return the complex number with these parts."""
    return node(
        "complex", dtypes.complex_dtype(real_part.dtype), _as_expressions((real_part, imaginary_part))
    )


def real(z: Expr) -> Expr:
    """Return the real part."""
    if z.dtype not in dtypes.COMPLEX:
        return z
    return z.args[0] if z.op == "complex" else node("real", dtypes.real_dtype(z.dtype), (z,))


def imag(z: Expr) -> Expr:
    """Return the imaginary part."""
    if z.dtype not in dtypes.COMPLEX:
        return constant(0, z.dtype)
    return z.args[1] if z.op == "complex" else node("imag", dtypes.real_dtype(z.dtype), (z,))


def fma(x: Operand, y: Operand, addend: Operand) -> Expr:
    """Return `x * y + addend`, rounded once."""
    return apply("fma", x, y, addend)


def product(x: Expr, y: Expr) -> Expr:
    """Return a term of a contraction: a product that an addition absorbs into an `fma`."""
    return apply("product" if x.dtype in (FLOAT32, dtypes.FLOAT64) else "mul", x, y)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    """Return `x` limited to the range from `low` to `high`."""
    return apply("min", apply("max", x, low), high)


def all_of(*conditions: Expr) -> Expr:
    """Return the conjunction."""
    return reduce(operator.and_, conditions, constant(True, BOOL))


def library_call(name: str, *args: Expr) -> Expr:
    """Return a call of the C library's function `name`, such as "sin". It runs one lane at a time."""
    return node("library", args[0].dtype, args, name)


def rarely(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Like `select`, but `if_true` is evaluated only when some lane needs it."""
    if condition.op == "constant":
        return if_true if condition.attribute else if_false
    return node("rarely", if_true.dtype, (condition, if_true, if_false))


def identity(op: str, dtype: DType) -> Expr:
    """Return the value with which a reduction by `op` starts."""
    if op in ("min", "max"):
        return constant(dtypes.extremes(dtype)[op == "min"], dtype)
    return constant({"add": 0, "or": 0, "xor": 0, "mul": 1, "and": -1}[op], dtype)


def neutral_element(op: str, dtype: DType) -> Expr:
    """Return the value that changes nothing, not even the sign of a zero, when it is combined by `op`."""
    return constant(-0.0, dtype) if op == "add" and dtype in dtypes.FLOATING else identity(op, dtype)


_CONSTRUCTORS: dict[str, Callable[..., Expr]] = {
    "select": select,
    "rarely": rarely,
    "complex": make_complex,
    "real": real,
    "imag": imag,
}


def with_operands(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    """Return the operation of `expr` on other operands."""
    op = expr.op
    if args == expr.args:
        return expr
    if op == "sum":
        return index.linear(zip(args, expr.attribute[0], strict=True), expr.attribute[1])
    if expr.attribute is not None:
        return node(op, expr.dtype, args, expr.attribute)
    if op in ("convert", "bitcast"):
        return (convert if op == "convert" else bitcast)(args[0], expr.dtype)
    return _CONSTRUCTORS[op](*args) if op in _CONSTRUCTORS else apply(op, *args)


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Return `expr` with loop variables replaced, all at once."""
    return substitution(values)(expr)


def substitution(values: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Return the function that does `substitute` with these values, and remembers its work."""
    done = {old: new for old, new in values.items() if old is not new and old.op == "variable"}
    changed = sum(old.variables for old in done)

    def visit(expr: Expr) -> Expr:
        if not expr.variables & changed:
            return expr
        if expr not in done:
            done[expr] = with_operands(expr, tuple([visit(arg) for arg in expr.args]))
        return done[expr]

    return visit


class Rewriter:
    """Rebuilds expressions from the leaves up, passing those with the operation `op` through `rule`."""

    def __init__(self, op: str, rule: Callable[[Expr], Expr]) -> None:
        self._op, self._rule = op, rule
        self._done: dict[Expr, Expr] = {}

    def rewrite(self, expr: Expr) -> Expr:
        """Return the rebuilt form of `expr`."""
        result = self._done.get(expr)
        if result is None:
            result = with_operands(expr, tuple([self.rewrite(arg) for arg in expr.args]))
            result = self._done[expr] = self._rule(result) if result.op == self._op else result
        return result
