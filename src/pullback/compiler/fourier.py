"""Plans fast Fourier transforms of lengths with small factors, by Stockham's self-sorting algorithm.

Real and imaginary parts are separate tensors of shape (outer, length, inner). Every pass runs down the middle
axis with the vector lanes along the inner one, so a signal that has none is transposed first.
"""

import cmath
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Formula, Tensor
from pullback.core import dtypes
from pullback.core.types import Shape

_RADICES = (8, 4, 2, 3, 5, 7)
# An inner axis this long fills enough of a vector. A lone signal this long is folded to get one.
_SHORTEST_INNER = 8
_SHORTEST_FOLDED = 64
_LONGEST_TRANSPOSED = 256

_Pair = tuple[Expr, Expr]


class _Signal(NamedTuple):
    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def at(self, *indices: Expr | int) -> _Pair:
        return self.real[indices], self.imag[indices]


def radices(length: int) -> list[int] | None:
    """Return the factors by which to transform a length, or None if it has a large one."""
    factors = []
    for radix in _RADICES:
        while length % radix == 0 and length and not (radix == 8 and length == 16):
            factors.append(radix)
            length //= radix
    return factors if length == 1 else None


def _plus(x: _Pair, y: _Pair) -> _Pair:
    return x[0] + y[0], x[1] + y[1]


def _minus(x: _Pair, y: _Pair) -> _Pair:
    return x[0] - y[0], x[1] - y[1]


def _times(x: _Pair, y: tuple[Expr | float, Expr | float]) -> _Pair:
    return scalar.fma(x[0], y[0], -(x[1] * y[1])), scalar.fma(x[0], y[1], x[1] * y[0])


def _turned(x: _Pair, steps: int, whole: int) -> _Pair:
    """Return `x` times exp(-2 pi i steps / whole)."""
    if 4 * steps % whole == 0:
        return [x, (x[1], -x[0]), (-x[0], -x[1]), (-x[1], x[0])][4 * steps // whole % 4]
    root = cmath.exp(-2j * cmath.pi * steps / whole)
    return _times(x, (root.real, root.imag))


def _butterfly(xs: Sequence[_Pair]) -> list[_Pair]:
    """Return the transform of a few values, written out."""
    count = len(xs)
    if count % 2:
        return [
            reduce(_plus, [_turned(x, at * out, count) for at, x in enumerate(xs)]) for out in range(count)
        ]
    even, odd = _butterfly(xs[::2]), [_turned(x, at, count) for at, x in enumerate(_butterfly(xs[1::2]))]
    return [*map(_plus, even, odd), *map(_minus, even, odd)]


class _Planner:
    def __init__(self, k: Builder, dtype: dtypes.DType) -> None:
        self.k, self.dtype = k, dtype

    def signal(self, shape: Shape, element: Callable[[Indices], _Pair]) -> _Signal:
        return _Signal(
            self.k.compute(shape, lambda at: element(at)[0]), self.k.compute(shape, lambda at: element(at)[1])
        )

    def reshaped(self, x: _Signal, *shape: int) -> _Signal:
        return _Signal(*[self.k.reshape(part, shape) for part in x])

    def roots(self, rows: int, columns: int, whole: int) -> _Signal:
        """Return the table of exp(-2 pi i row column / whole)."""
        table = np.exp(np.outer(range(rows), range(columns)) % whole * (-2j * np.pi / whole))
        return _Signal(*[self.k.table(part.astype(self.dtype)) for part in (table.real, table.imag)])

    def transposed(self, x: _Signal) -> _Signal:
        """Swap the last two axes, in a pass of its own."""
        outer, rows, columns = x.shape
        stored = self._stored(x)
        return self._stored(self.signal((outer, columns, rows), lambda at: stored.at(at[0], at[2], at[1])))

    def _stored(self, x: _Signal) -> _Signal:
        if isinstance(x.imag, Formula) and not x.imag.reads:  # A real signal's zeros need no memory.
            return _Signal(self.k.fence([x.real])[0], x.imag)
        return _Signal(*self.k.fence(x))

    def along_middle(self, x: _Signal, transform: Callable[[_Signal], _Signal]) -> _Signal:
        """Apply a transform of the middle axis, with the outer axis as the inner one if that is better."""
        outer, length, inner = x.shape
        if inner > 1 or outer < _SHORTEST_INNER or length > _LONGEST_TRANSPOSED:
            return transform(x)
        result = self.transposed(transform(self.transposed(self.reshaped(x, 1, outer, length))))
        return self.reshaped(result, outer, result.shape[2], 1)

    def forward(self, x: _Signal) -> _Signal:
        outer, length, inner = x.shape
        if inner > 1 or length < _SHORTEST_FOLDED:
            return self._passes(x)
        # Bailey's four steps: transform a matrix's columns, turn, transpose, and transform columns again.
        columns = next(size for size in range(isqrt(length), 0, -1) if length % size == 0)
        rows, roots = length // columns, self.roots(length // columns, columns, length)
        first = self._passes(self.reshaped(x, outer, rows, columns))
        turned = self.signal(first.shape, lambda at: _times(first.at(*at), roots.at(*at[1:])))
        return self.reshaped(self._passes(self.transposed(turned)), outer, length, 1)

    def backward(self, x: _Signal) -> _Signal:
        """The inverse transform, but for its factor, which is the forward one with the two parts swapped."""
        return _Signal(*self.forward(_Signal(x.imag, x.real))[::-1])

    def _passes(self, x: _Signal) -> _Signal:
        (outer, length, inner), done = x.shape, 1
        for radix in radices(length) or ():
            rest = length * inner // (done * radix)
            x = self._pass(self.reshaped(x, outer, done, radix, rest))
            done *= radix
        return self.reshaped(x, outer, length, inner)

    def _pass(self, x: _Signal) -> _Signal:
        """Combine transforms of length `done` into ones `radix` times as long."""
        outer, done, radix, rest = x.shape
        roots, shape = self.roots(radix, done, radix * done), (outer, 1, done, rest)
        block, _, frequency, position = index.axes_of(shape)
        terms = [x.at(block, frequency, at, position) for at in range(radix)]
        results = _butterfly(
            [
                _times(term, roots.at(at, frequency)) if at and done > 1 else term
                for at, term in enumerate(terms)
            ]
        )
        parts = [
            [self.k.compute(shape, partial(lambda value, _: value, pair[side])) for pair in results]
            for side in (0, 1)
        ]
        return _Signal(*[self.k.concatenate(each, 1) for each in parts])

    def from_real(self, x: _Signal) -> _Signal:
        """Return the non-negative frequencies of a real signal.

        One of even length is transformed as half as many pairs.
        """
        (outer, length, inner), half = x.shape, x.shape[1] // 2
        if length % 2:
            whole = self.forward(x)
            return self.signal((outer, half + 1, inner), lambda at: whole.at(*at))
        pairs = self.signal(
            (outer, half, inner),
            lambda at: (x.real[at[0], 2 * at[1], at[2]], x.real[at[0], 2 * at[1] + 1, at[2]]),
        )
        packed, roots = self.forward(pairs), self.roots(2, half + 1, length)

        def element(at: Indices) -> _Pair:
            first = packed.at(at[0], 0, at[2])
            (a, b), (c, d) = packed.at(*at), packed.at(at[0], half - at[1], at[2])
            inside = _plus((a + c, b - d), _times((b + d, c - a), roots.at(1, at[1])))
            edge, is_inside = (
                scalar.select(at[1] > 0, first[0] - first[1], first[0] + first[1]),
                (at[1] > 0) & (at[1] < half),
            )
            return scalar.select(is_inside, inside[0] * 0.5, edge), scalar.select(
                is_inside, inside[1] * 0.5, 0
            )

        return self.signal((outer, half + 1, inner), element)

    def to_real(self, length: int, x: _Signal) -> _Signal:
        """Undo `from_real`, but for the factor. The imaginary part of the result means nothing."""
        (outer, _, inner), half = x.shape, length // 2

        def given(at: Indices, frequency: Expr) -> _Pair:
            real, imag = x.at(at[0], frequency, at[2])
            return real, scalar.select((frequency > 0) & (frequency * 2 < length), imag, 0)

        def mirrored(at: Indices) -> _Pair:
            (a, b), (c, d) = given(at, at[1]), given(at, length - at[1])
            return scalar.select(at[1] <= half, a, c), scalar.select(at[1] <= half, b, -d)

        if length % 2:
            return self.backward(self.signal((outer, length, inner), mirrored))
        roots = self.roots(2, half + 1, length)

        def pair(at: Indices) -> _Pair:
            (a, b), (c, d), (cosine, sine) = given(at, at[1]), given(at, half - at[1]), roots.at(1, at[1])
            return _plus((a + c, b - d), _times((-(b + d), a - c), (cosine, -sine)))

        pairs = self.reshaped(self.backward(self.signal((outer, half, inner), pair)), outer, half, 1, inner)
        real = self.k.reshape(self.k.concatenate(pairs, 2), (outer, length, inner))
        return _Signal(real, self.k.full(real.shape, 0, self.dtype))


def transform(k: Builder, x: Tensor, lengths: Shape, shape: Shape, is_inverse: bool, is_real: bool) -> Tensor:
    """Return the transform of `x` over its last axes, of shape `shape`. `is_real` marks a real signal."""
    planner, sizes, last = _Planner(k, dtypes.real_dtype(x.dtype)), list(x.shape), len(x.shape) - 1
    signal = planner.signal(x.shape, lambda at: (scalar.real(x[at]), scalar.imag(x[at])))
    for axis in range(len(sizes) - len(lengths), len(sizes))[:: 1 if is_inverse else -1]:
        step = planner.backward if is_inverse else planner.forward
        if is_real and axis == last:
            step = partial(planner.to_real, lengths[-1]) if is_inverse else planner.from_real
        signal = planner.along_middle(
            planner.reshaped(signal, prod(sizes[:axis]), sizes[axis], prod(sizes[axis + 1 :])), step
        )
        sizes[axis] = shape[axis]
    result, factor = planner.reshaped(signal, *shape), 1 / prod(lengths) if is_inverse else 1
    if is_real and is_inverse:
        return k.compute(shape, lambda at: result.real[at] * factor)
    return k.compute(
        shape, lambda at: scalar.make_complex(result.real[at] * factor, result.imag[at] * factor)
    )
