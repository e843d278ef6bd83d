"""Index arithmetic: sums of multiples of atoms, with bounds. Floor division and modulus are atoms."""

from collections.abc import Iterable, Sequence
from math import gcd, prod

from pullback.compiler.expression import INDEX, Expr, constant, node, per_session, variable
from pullback.core import dtypes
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
    low = high = offset
    for atom, factor in zip(atoms, factors, strict=True):
        low += factor * (atom.low if factor > 0 else atom.high)
        high += factor * (atom.high if factor > 0 else atom.low)
    return node("sum", INDEX, tuple(atoms), (factors, offset), low, high)


def _divide(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Return `quotient` and `rest` such that `expr` is `quotient * divisor + rest`, with little in `rest`."""
    terms, offset = split(expr)
    quotient = [(atom, factor // divisor) for atom, factor in terms.items() if factor % divisor == 0]
    rest = [(atom, factor) for atom, factor in terms.items() if factor % divisor]
    return linear(quotient, offset // divisor), linear(rest, offset % divisor)


def _common_factor(expr: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """Write `expr` as `coarse * factor + fine`, where `factor` divides `divisor` and bounds `fine`."""
    for factor in sorted({gcd(factor, divisor) for factor in split(expr)[0].values()} - {1}, reverse=True):
        coarse, fine = _divide(expr, factor)
        if fine.low >= 0 and fine.high < factor:
            return factor, coarse, fine
    return None


@per_session
def floordiv(expr: Expr, divisor: int) -> Expr:
    """Return the quotient by a positive integer, rounded down."""
    quotient, rest = _divide(expr, divisor)
    low, high = rest.low // divisor, rest.high // divisor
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
    _, rest = _divide(expr, divisor)
    if rest.low // divisor == rest.high // divisor:
        return linear([(rest, 1)], -(rest.low // divisor) * divisor)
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
        return node(op, INDEX, (x, y), None, min(corners), max(corners))
    if op == "add":
        return linear([(x, 1), (y, 1)])
    difference = linear([(x, 1), (y, -1)])
    if op == "sub":
        return difference
    if op in ("min", "max"):
        if difference.high <= 0 or difference.low >= 0:
            return x if (difference.high <= 0) == (op == "min") else y
        pick = min if op == "min" else max
        return node(op, INDEX, (x, y), None, pick(x.low, y.low), pick(x.high, y.high))
    if op in ("lt", "le"):
        limit = 0 if op == "le" else -1
        if difference.high <= limit or difference.low > limit:
            return constant(difference.high <= limit, dtypes.BOOL)
    elif difference.low > 0 or difference.high < 0 or difference.op == "constant":
        return constant((difference.low == 0) == (op == "eq"), dtypes.BOOL)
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
