"""Index arithmetic: sums of multiples of atoms, with bounds. Floor division and modulus are atoms.

Factors, offsets, divisors and bounds may be symbolic sizes.
"""

from collections.abc import Iterable, Sequence
from math import prod

from pullback.compiler.expression import INDEX, Expr, constant, node, per_session, variable
from pullback.core import dtypes
from pullback.core.dimensions import at_most, common_divisor, divide, is_symbolic, larger, smaller, typical
from pullback.core.types import Shape

Terms = dict[Expr, int]


def index(value: Expr | int) -> Expr:
    """Return a Python integer as an index, and an index unchanged."""
    return value if isinstance(value, Expr) else constant(value, INDEX)


def split(expr: Expr) -> tuple[Terms, int]:
    """Return the factor of each atom, and the constant term."""
    if expr.op == "sum":
        factors, offset = expr.attribute
        return dict(zip(expr.args, factors, strict=True)), offset
    return ({}, expr.attribute) if expr.op == "constant" else ({expr: 1}, 0)


def linear(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """Return the sum of the indices times their factors, plus `offset`, in normal form."""
    total: Terms = {}
    for expr, factor in terms:
        if expr.op == "constant":
            offset += factor * expr.attribute
        elif expr.op == "sum":
            offset += factor * expr.attribute[1]
            for atom, inner in zip(expr.args, expr.attribute[0], strict=True):
                total[atom] = total.get(atom, 0) + factor * inner
        else:
            total[expr] = total.get(expr, 0) + factor
    for atom, factor in total.items():
        if atom.op == "mod" and factor:
            # A quotient and its remainder add up to the whole again; that is what makes reshapes free.
            whole, divisor = atom.args[0], atom.args[1].attribute
            quotient, shift = split(floordiv(whole, divisor))
            if quotient and all(
                total.get(part) == factor * divisor * inner for part, inner in quotient.items()
            ):
                rest = [term for term in total.items() if term[0] is not atom and term[0] not in quotient]
                return linear([*rest, (whole, factor)], offset - factor * divisor * shift)
    atoms = sorted((atom for atom, factor in total.items() if factor), key=lambda atom: atom.serial)
    if not atoms:
        return constant(offset, INDEX)
    factors = tuple([total[atom] for atom in atoms])
    if factors == (1,) and not offset:
        return atoms[0]
    return node(
        "sum", INDEX, tuple(atoms), (factors, offset), *bounds(zip(atoms, factors, strict=True), offset)
    )


def bounds(terms: Iterable[tuple[Expr, int]], offset: int) -> tuple[int, int]:
    """Return the least and the greatest value of a sum."""
    low = high = offset
    for atom, factor in terms:
        least, greatest = factor * atom.low, factor * atom.high
        if not at_most(0, factor):
            least, greatest = (
                (greatest, least)
                if at_most(factor, 0)
                else (smaller(least, greatest), larger(least, greatest))
            )
        low, high = low + least, high + greatest
    return low, high


def quotient_bounds(low: int, high: int, divisor: int) -> tuple[int, int]:
    """Return bounds on the quotients of the numbers from `low` to `high`."""
    if not is_symbolic(low, high, divisor):
        return low // divisor, high // divisor
    # Unlike the plain quotients, these are simple also where the range may be empty.
    (first, before), (end, after) = divide(low, divisor), divide(high + 1, divisor)
    return first if at_most(
        0, before
    ) and before != low else low // divisor, end - 1 if after == 0 else high // divisor


def is_within(position: Expr, size: int) -> bool:
    """Tell whether an index is known to lie on an axis of this size."""
    return at_most(0, position.low) and at_most(position.high + 1, size)


def _divide(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Return `quotient` and `rest` such that `expr` is `quotient * divisor + rest`, with little in `rest`."""
    terms, offset = split(expr)
    parts = {atom: divide(factor, divisor) for atom, factor in terms.items()}
    quotient = [(atom, whole) for atom, (whole, left) in parts.items() if not left]
    rest = [(atom, terms[atom]) for atom, (_, left) in parts.items() if left]
    whole, left = divide(offset, divisor)
    return linear(quotient, whole), linear(rest, left)


def _common_factor(expr: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """Write `expr` as `coarse * factor + fine`, where `factor` divides `divisor` and bounds `fine`."""
    factors = dict.fromkeys([common_divisor(factor, divisor) for factor in split(expr)[0].values()])
    for factor in sorted([factor for factor in factors if factor != 1], key=typical, reverse=True):
        coarse, fine = _divide(expr, factor)
        if is_within(fine, factor):
            return factor, coarse, fine
    return None


@per_session
def floordiv(expr: Expr, divisor: int) -> Expr:
    """Return the quotient by a positive integer, rounded down."""
    if expr.op == "constant":
        return index(expr.attribute // divisor)
    quotient, rest = _divide(expr, divisor)
    low, high = (0, 0) if is_within(rest, divisor) else quotient_bounds(rest.low, rest.high, divisor)
    if low == high:
        part = index(low)
    elif rest.op == "floordiv":
        part = floordiv(rest.args[0], rest.args[1].attribute * divisor)
    elif common := _common_factor(rest, divisor):
        part = floordiv(common[1], divisor // common[0])
    else:
        part = node("floordiv", INDEX, (rest, index(divisor)), None, low, high)
    return linear([(quotient, 1), (part, 1)])


@per_session
def mod(expr: Expr, divisor: int) -> Expr:
    """Return the remainder by a positive integer, which is never negative."""
    if expr.op == "constant":
        return index(expr.attribute % divisor)
    _, rest = _divide(expr, divisor)
    low, high = (0, 0) if is_within(rest, divisor) else quotient_bounds(rest.low, rest.high, divisor)
    if low == high:
        return linear([(rest, 1)], -low * divisor)
    if rest.op == "mod" and rest.args[1].attribute % divisor == 0:
        return mod(rest.args[0], divisor)
    if common := _common_factor(rest, divisor):
        factor, coarse, fine = common
        return linear([(mod(coarse, divisor // factor), factor), (fine, 1)])
    return node("mod", INDEX, (rest, index(divisor)), None, 0, divisor - 1)


@per_session
def apply(op: str, x: Expr, y: Expr) -> Expr:
    """Return an arithmetic operation or a comparison of two indices, settled by their bounds if possible."""
    if op in ("floordiv", "mod"):
        return (floordiv if op == "floordiv" else mod)(x, y.attribute)
    if op == "mul":
        if x.op == "constant" or y.op == "constant":
            return linear([(y, x.attribute) if x.op == "constant" else (x, y.attribute)])
        corners = [a * b for a in (x.low, x.high) for b in (y.low, y.high)]
        return node(op, INDEX, (x, y), None, smaller(*corners), larger(*corners))
    if op == "add":
        return linear([(x, 1), (y, 1)])
    difference = linear([(x, 1), (y, -1)])
    if op == "sub":
        return difference
    low, high = difference.low, difference.high
    if op in ("min", "max"):
        if at_most(high, 0) or at_most(0, low):
            return x if at_most(high, 0) == (op == "min") else y
        pick = smaller if op == "min" else larger
        if x.op == y.op == "constant":
            return index(pick(x.attribute, y.attribute))
        return node(op, INDEX, (x, y), None, pick(x.low, y.low), pick(x.high, y.high))
    if op in ("lt", "le"):
        limit = 0 if op == "le" else -1
        if at_most(high, limit) or at_most(limit + 1, low):
            return constant(at_most(high, limit), dtypes.BOOL)
    elif (is_zero := low == high == 0) or at_most(1, low) or at_most(high, -1):
        return constant(is_zero == (op == "eq"), dtypes.BOOL)
    return node(op, dtypes.BOOL, (x, y))


@per_session
def axes_of(shape: Shape) -> tuple[Expr, ...]:
    """Return an index for each axis of `shape`.

    A variable is named by its depth and extent alone, so kernels over like shapes share variables and
    expressions, and merging their loops renames nothing.
    """
    axes, depth = [], 0
    for extent in shape:
        axes.append(index(0) if extent == 1 else variable(f"i{depth}", extent))
        depth += extent != 1
    return tuple(axes)


def flatten(indices: Sequence[Expr], shape: Shape) -> Expr:
    """Return the row-major offset of an element."""
    return _flatten(tuple(indices), shape)


@per_session
def _flatten(indices: tuple[Expr, ...], shape: Shape) -> Expr:
    terms, step = [], 1
    for position, extent in zip(reversed(indices), reversed(shape), strict=True):
        terms.append((position, step))
        step *= extent
    return linear(terms)


@per_session
def unflatten(offset: Expr, shape: Shape) -> tuple[Expr, ...]:
    """Return the indices of the element at a row-major offset."""
    quotients = [floordiv(offset, prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return tuple(mod(quotient, shape[axis]) if axis else quotient for axis, quotient in enumerate(quotients))


@per_session
def stride(offset: Expr, loop: Expr) -> int | None:
    """Return how far `offset` moves when the variable `loop` grows by one, or None if that varies."""
    if not offset.variables & loop.variables:
        return 0
    terms = split(offset)[0]
    if any(atom.variables & loop.variables for atom in terms if atom is not loop):
        return None
    return terms[loop]


def extent(loop: Expr) -> int:
    """Return the number of values that a loop variable takes."""
    return loop.high + 1
