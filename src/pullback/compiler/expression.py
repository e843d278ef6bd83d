"""Scalar expressions: immutable, shared while they are built, and total.

No expression can fault or yield poison. A load outside its buffer gives an unspecified value, so
any expression may be evaluated early or for lanes that do not need it.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import (
    Dimension,
)
from pullback.core.dtypes import DType
from pullback.core.forking import held_across_forks


class _IndexType(dtypes.ExtendedDType):
    name = "index"
    storage = dtypes.INT64
    kind = "i"


# Integers with known bounds, which never wrap around and so may be rearranged freely.
INDEX: DType = _IndexType()


class Expr:
    """One operation on scalars. Equal expressions are one object; build them with `compiler.scalar`.

    Python's operators build expressions too, except `==`, which stays identity: use `.equals`.
    """

    __slots__ = ("args", "attribute", "dtype", "high", "low", "op", "serial", "variables")
    op: str
    dtype: DType
    args: tuple[Expr, ...]
    attribute: Any
    # The bounds of an index, both included.
    low: int
    high: int
    # One bit for each loop variable that the value depends on.
    variables: int
    serial: int

    # `compiler.scalar` supplies this, since operators fold as they build.
    apply: Callable[..., Expr]

    def __add__(self, other: Operand) -> Expr:
        return Expr.apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return Expr.apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return Expr.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return Expr.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return Expr.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return Expr.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return Expr.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return Expr.apply("div", other, self)

    def __floordiv__(self, other: int) -> Expr:
        return Expr.apply("floordiv", self, other)

    def __mod__(self, other: int) -> Expr:
        return Expr.apply("mod", self, other)

    def __and__(self, other: Operand) -> Expr:
        return Expr.apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return Expr.apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return Expr.apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return Expr.apply("shift_left", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        signed = self.dtype in dtypes.SIGNED
        return Expr.apply("shift_right_arithmetic" if signed else "shift_right_logical", self, other)

    def __neg__(self) -> Expr:
        return Expr.apply("neg", self)

    def __abs__(self) -> Expr:
        return Expr.apply("abs", self)

    def __invert__(self) -> Expr:
        return Expr.apply("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return Expr.apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return Expr.apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return Expr.apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return Expr.apply("le", other, self)

    def equals(self, other: Operand) -> Expr:
        """Return the test for equality."""
        return Expr.apply("eq", self, other)

    def differs(self, other: Operand) -> Expr:
        """Return the test for inequality, which NaN passes."""
        return Expr.apply("ne", self, other)

    def __repr__(self) -> str:
        if self.op == "constant":
            return str(self.attribute)
        if self.op == "variable":
            return f"{self.attribute}<{self.high + 1}"
        attribute = "" if self.attribute is None else f"[{self.attribute}]"
        return f"{self.op}{attribute}({', '.join(map(repr, self.args))})"


FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Operand = Expr | int | float | complex

_shared: dict[tuple[Any, ...], Expr] = {}
_variables: dict[tuple[str, int], Expr] = {}
_tables: list[dict[Any, Any]] = [_shared, _variables]
# Held while any expression is alive. It is re-entrant because lowering may run a user's code.
lock = held_across_forks(threading.RLock())
_sessions = 0
# Passes recurse along chains of operations, which fusion bounds to a few hundred, with a few frames for each.
_RECURSION_HEADROOM = 20_000


@contextmanager
def session() -> Iterator[None]:
    """Enclose one compilation, at the end of which its expressions are forgotten."""
    global _sessions
    with lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _RECURSION_HEADROOM)
        _sessions += 1
        # A compilation makes many objects and frees few, so collecting meanwhile would be wasted.
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            _sessions -= 1
            sys.setrecursionlimit(limit)
            if not _sessions:
                for table in _tables:
                    table.clear()
            if collects:
                gc.enable()


def per_session(function: FunctionT) -> FunctionT:
    """Remember a function's results, by its positional arguments, for as long as expressions live."""
    results: dict[Any, Any] = {}
    _tables.append(results)

    @wraps(function)
    def remembering(*args: Any) -> Any:
        result = results.get(args)
        if result is None:
            result = results[args] = function(*args)
        return result

    return cast(FunctionT, remembering)


def node(
    op: str, dtype: DType, args: tuple[Expr, ...], attribute: Any = None, low: int = 0, high: int = 0
) -> Expr:
    """Return the expression with exactly these parts, folding nothing."""
    key = (op, dtype, args, attribute)
    expr = _shared.get(key)
    if expr is None:
        expr = _shared[key] = Expr()
        expr.op, expr.dtype, expr.args, expr.attribute = key
        expr.low, expr.high, expr.serial = low, high, len(_shared)
        variables = 0
        for arg in args:
            variables |= arg.variables
        expr.variables = variables
    return expr


def constant(value: Any, dtype: DType) -> Expr:
    """Return `value`, rounded or wrapped to `dtype`. Only an index can be a constant that is symbolic."""
    if dtype is INDEX:
        value = value if type(value) is Dimension else int(value)
        return node("constant", INDEX, (), value, value, value)
    if type(value) is Dimension and dtype not in dtypes.COMPLEX:
        return node("convert", dtype, (constant(value, INDEX),))
    if dtype in dtypes.COMPLEX:
        parts = (value, 0) if type(value) is Dimension else (complex(value).real, complex(value).imag)
        return node("complex", dtype, tuple([constant(part, dtypes.real_dtype(dtype)) for part in parts]))
    if dtype in dtypes.INTEGER:
        span = 1 << 8 * dtype.itemsize
        least = -span // 2 if dtype in dtypes.SIGNED else 0
        return node("constant", dtype, (), (int(value) - least) % span + least)
    if dtype == dtypes.BOOL:
        return node("constant", dtype, (), bool(value))
    # Keyed by text, since zeros of both signs are equal and NaN is not.
    key = ("constant", dtype, repr(float(value)), bool(np.signbit(float(value))))
    if key not in _shared:
        with np.errstate(over="ignore"):
            rounded = float(np.asarray(float(value)).astype(dtype))
        expr = _shared[key] = node("constant", dtype, (), key)
        expr.attribute = rounded
    return _shared[key]


def variable(name: str, extent: int) -> Expr:
    """Return the loop variable that runs from 0 up to `extent`."""
    if (name, extent) not in _variables:
        expr = node("variable", INDEX, (), (name, extent), 0, extent - 1)
        expr.attribute, expr.variables = name, 1 << len(_variables)
        _variables[name, extent] = expr
    return _variables[name, extent]


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Return the roots and everything that they are computed from, once each, operands first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=lambda expr: expr.serial)
