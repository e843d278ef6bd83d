"""Factorizations and solves of small matrices, as loop IR without branches.

Each step of an algorithm is one formula over a row or a block, so the code grows at most with the square of
the size. Every formula also runs over the whole stack, which lets the steps merge into one loop whose vector
lanes are different matrices. Pivots are therefore picked by selection, never by indexing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import nan

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.compiler.scalar import select
from pullback.core import dtypes
from pullback.core.dtypes import INT32
from pullback.core.types import Shape

Position = Expr | int
# The element of a matrix at a row and a column.
Elements = Callable[[Position, Position], Expr]


class Stack:
    """Builds tensors whose leading axes have one `shape`, from formulas that do not mention those axes."""

    def __init__(self, k: Builder, shape: Shape) -> None:
        self.k, self.shape, self.axes = k, shape, index.axes_of(shape)

    def compute(self, shape: Shape, element: Callable[..., Expr]) -> Member:
        """Return the member of `shape` whose element at some indices is `element(*indices)`."""
        return Member(self, self.k.compute(self.shape + shape, lambda at: element(*at[len(self.shape) :])))

    def named(self, value: Expr) -> Expr:
        """Return a scalar in a form that later formulas refer to instead of repeating it."""
        return self.compute((), lambda: value)()

    def joined(self, parts: Sequence[Member], axis: int) -> Member:
        """Return members of one shape side by side along a new axis."""
        shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
        tensors = [self.k.reshape(part.tensor, self.shape + shape) for part in parts]
        return Member(self, self.k.concatenate(tensors, len(self.shape) + axis))


class Member:
    """A tensor seen as one member of its stack. Calling it with indices gives an element."""

    def __init__(self, stack: Stack, tensor: Tensor) -> None:
        self.stack, self.tensor, self.shape = stack, tensor, tensor.shape[len(stack.shape) :]

    def __call__(self, *at: Position) -> Expr:
        return self.tensor[(*self.stack.axes, *at)]


def conjugate(x: Expr) -> Expr:
    """Return the complex conjugate."""
    return scalar.make_complex(scalar.real(x), -scalar.imag(x)) if x.dtype in dtypes.COMPLEX else x


def _less_products(total: Expr, pairs: Iterable[tuple[Expr, Expr]]) -> Expr:
    for x, y in pairs:
        total = total - x * y if x.dtype in dtypes.COMPLEX else scalar.fma(-x, y, total)
    return total


def _over_real(x: Expr, divisor: Expr) -> Expr:
    if x.dtype in dtypes.COMPLEX:
        return scalar.make_complex(scalar.real(x) / divisor, scalar.imag(x) / divisor)
    return x / divisor


def _magnitude(x: Expr) -> Expr:
    """Return the size by which LAPACK compares pivots."""
    return abs(scalar.real(x)) + abs(scalar.imag(x)) if x.dtype in dtypes.COMPLEX else abs(x)


def _integer(position: Position) -> Expr:
    return scalar.convert(index.index(position), INT32)


def _picked(choice: Expr, options: Sequence[Expr]) -> Expr:
    value = options[0]
    for number, option in enumerate(options[1:], 1):
        value = select(choice.equals(number), option, value)
    return value


def cholesky(stack: Stack, a: Member) -> Member:
    """Return the lower factor, column by column. Its triangle is NaN unless `a` is positive definite."""
    size, dtype = a.shape[0], a.tensor.dtype
    # Each column starts at the diagonal.
    columns: list[Member] = []

    def next_column(j: int) -> Member:
        def element(i: Expr) -> Expr:
            pairs = [(column(i + j - at), conjugate(column(j - at))) for at, column in enumerate(columns)]
            return _less_products(a(i + j, j), pairs)

        rest = stack.compute((size - j,), element)
        root = stack.named(scalar.apply("sqrt", scalar.real(rest(0))))
        diagonal = scalar.convert(root, dtype)
        return stack.compute((size - j,), lambda i: select(i < 1, diagonal, _over_real(rest(i), root)))

    for j in range(size):
        columns.append(next_column(j))
    # A pivot that is not positive spoils every later one.
    succeeded = stack.named(scalar.real(columns[-1](0)) > 0)
    failure = complex(nan, nan) if dtype in dtypes.COMPLEX else nan

    def whole(j: int) -> Member:
        return stack.compute(
            (size,), lambda i: select(i < j, 0, select(succeeded, columns[j](i - j), failure))
        )

    return stack.joined([whole(j) for j in range(size)], 1)


def substitute(
    stack: Stack, a: Elements, b: Elements, shape: Shape, lower: bool, unit_diagonal: bool
) -> list[Member]:
    """Return the rows of the solution, of `shape`, of a triangular system."""
    solved: dict[int, Member] = {}

    def next_row(i: int) -> Member:
        def element(column: Expr) -> Expr:
            total = _less_products(b(i, column), [(a(i, j), row(column)) for j, row in solved.items()])
            return total if unit_diagonal else total / a(i, i)

        return stack.compute(shape[1:], element)

    for i in range(shape[0])[:: 1 if lower else -1]:
        solved[i] = next_row(i)
    return [solved[i] for i in range(shape[0])]


def _eliminate(stack: Stack, block: Member, j: int) -> tuple[Expr, Member, Member]:
    """Return the row of `block` that is largest in column `j`, its elements, and the others once reduced."""
    height, width = block.shape
    choice, largest = constant(0, INT32), _magnitude(block(0, j))
    for i in range(1, height):
        is_larger = _magnitude(block(i, j)) > largest
        choice, largest = select(is_larger, i, choice), select(is_larger, _magnitude(block(i, j)), largest)
    choice = stack.named(choice) if height > 1 else choice
    top = stack.compute((width,), lambda c: _picked(choice, [block(i, c) for i in range(height)]))
    if height == 1:
        return choice, top, block

    def swapped(i: Expr, c: Position) -> Expr:
        return select(choice.equals(_integer(i + 1)), block(0, c), block(i + 1, c))

    # Under a zero pivot there are only zeros, which stay.
    pivot = select(top(j).equals(0), 1, top(j))
    factors = stack.compute((height - 1,), lambda i: swapped(i, j) / pivot)

    def element(i: Expr, c: Expr) -> Expr:
        reduced = _less_products(swapped(i, c), [(factors(i), top(c))])
        return select(c > j, reduced, select(c < j, swapped(i, c), factors(i)))

    return choice, top, stack.compute((height - 1, width), element)


def _stacked_rows(stack: Stack, finished: Sequence[Member], rest: Member, height: int) -> Member:
    left_over = [
        stack.compute(rest.shape[1:], lambda c, i=i: rest(i, c)) for i in range(height - len(finished))
    ]
    return stack.joined([*finished, *left_over], 0)


def lu(stack: Stack, a: Member) -> list[Member]:
    """Return the packed factors, the pivots and the permutation of elimination with row exchanges."""
    block, finished, pivots = a, [], []
    for j in range(min(a.shape)):
        choice, top, block = _eliminate(stack, block, j)
        finished.append(top)
        pivots.append(choice + j)
    return [
        _stacked_rows(stack, finished, block, a.shape[0]),
        stack.compute((len(pivots),), lambda j: _picked(_integer(j), pivots)),
        permutation(stack, pivots, a.shape[0]),
    ]


def permutation(stack: Stack, pivots: Sequence[Expr], size: int) -> Member:
    """Return where each row came from, after row `j` was exchanged with row `pivots[j]` for each in turn."""

    def origin(row: Expr) -> Expr:
        position = _integer(row)
        for j, pivot in reversed(list(enumerate(pivots))):
            position = select(position.equals(j), pivot, select(position.equals(pivot), j, position))
        return position

    return stack.compute((size,), origin)


def lu_solve(stack: Stack, factors: Member, pivots: Member, b: Member, transpose: bool) -> Member:
    """Solve with the matrix that has these factors, or with its transpose."""
    size = b.shape[0]
    origins = permutation(stack, [pivots(j) for j in range(size - 1)], size)

    def twice(a: Elements, right: Elements) -> list[Member]:
        halfway = substitute(stack, a, right, b.shape, True, not transpose)
        return substitute(stack, a, lambda i, c: halfway[i](c), b.shape, False, transpose)  # type: ignore[index]

    if not transpose:
        ordered = stack.compute(b.shape, lambda i, c: _picked(origins(i), [b(j, c) for j in range(size)]))
        return stack.joined(twice(factors, ordered), 0)
    solved = twice(lambda i, j: factors(j, i), b)

    def element(i: Expr, c: Expr) -> Expr:
        value = solved[0](c)
        for j in range(1, size):
            value = select(origins(j).equals(_integer(i)), solved[j](c), value)
        return value

    return stack.compute(b.shape, element)


def _reflect(stack: Stack, block: Member, j: int) -> tuple[Expr, Member, Member]:
    """Clear column `j` below the first row. Return the reflector's scale, that row and the others."""
    (height, width), dtype = block.shape, block.tensor.dtype
    first, below = block(0, j), [block(i, j) for i in range(1, height)]
    others = [scalar.imag(first)] * (dtype in dtypes.COMPLEX) + below
    if not others:
        return constant(0, dtype), stack.compute((width,), lambda c: block(0, c)), block
    largest = stack.named(reduce(lambda x, y: scalar.apply("max", x, y), map(_magnitude, others)))
    is_clear = largest.equals(0)
    # The squares of unscaled elements could overflow or vanish.
    unit = stack.named(scalar.apply("max", largest, abs(scalar.real(first))))
    scaled = [_over_real(x, unit) for x in (first, *below)]
    squares = -scalar.real(_less_products(constant(0, dtype), [(x, conjugate(x)) for x in scaled]))
    length = scalar.apply("copysign", unit * scalar.apply("sqrt", squares), scalar.real(first))
    diagonal = stack.named(select(is_clear, scalar.real(first), -length))
    step = stack.named(select(is_clear, 1, first - scalar.convert(diagonal, dtype)))
    scale = stack.named(select(is_clear, 0, -_over_real(step, diagonal)))
    vector = stack.compute((height - 1,), lambda i: block(i + 1, j) / step)

    def projection(c: Expr) -> Expr:
        pairs = [(-conjugate(vector(i)), block(i + 1, c)) for i in range(height - 1)]
        return conjugate(scale) * _less_products(block(0, c), pairs)

    along = stack.compute((width,), projection)

    def packed(c: Expr, old: Expr, new: Expr, own: Expr) -> Expr:
        return select(c > j, new, select(c < j, old, own))

    def top(c: Expr) -> Expr:
        return packed(c, block(0, c), block(0, c) - along(c), scalar.convert(diagonal, dtype))

    def rest(i: Expr, c: Expr) -> Expr:
        return packed(c, block(i + 1, c), _less_products(block(i + 1, c), [(vector(i), along(c))]), vector(i))

    return scale, stack.compute((width,), top), stack.compute((height - 1, width), rest)


def householder_qr(stack: Stack, a: Member) -> list[Member]:
    """Return the triangle packed with the reflectors, and their scales, by LAPACK's conventions."""
    block, finished, scales = a, [], []
    for j in range(min(a.shape)):
        scale, top, block = _reflect(stack, block, j)
        finished.append(top)
        scales.append(scale)
    return [
        _stacked_rows(stack, finished, block, a.shape[0]),
        stack.compute((len(scales),), lambda j: _picked(_integer(j), scales)),
    ]


def householder_product(stack: Stack, a: Member, scales: Member) -> Member:
    """Return the first columns of the product of the reflectors, which is built from the last one back."""
    height, dtype = a.shape[0], a.tensor.dtype

    def reflected(q: Member, j: int) -> Member:
        def projection(c: Expr) -> Expr:
            pairs = [(-conjugate(a(i, j)), q(i, c)) for i in range(j + 1, height)]
            return scales(j) * _less_products(q(j, c), pairs)

        along = stack.compute(a.shape[1:], projection)

        def element(i: Expr, c: Expr) -> Expr:
            vector = select(i > j, a(i, j), 1)
            return select(i < j, q(i, c), _less_products(q(i, c), [(vector, along(c))]))

        return stack.compute(a.shape, element)

    start = stack.compute(a.shape, lambda i, c: select(i.equals(c), constant(1, dtype), 0))
    return reduce(reflected, reversed(range(scales.shape[0])), start)
