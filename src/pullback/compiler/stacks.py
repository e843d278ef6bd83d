"""Lays out the arrays that a loop fills with one row at each step."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress
from math import prod

from pullback.compiler import index
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core.dimensions import at_most
from pullback.core.dtypes import DType
from pullback.core.types import Shape, ShapedArray

# This many rows of one dtype, each of up to this many elements, lie side by side in one array, so that a step
# touches few cache lines and needs few addresses.
_FEWEST_PACKED = 6
_LARGEST_PACKED = 16


class Stacks:
    """`types` are those of the arrays that the loop carries, to give results of the types `avals`."""

    def __init__(self, k: Builder, avals: Sequence[ShapedArray]) -> None:
        self.k, self.avals = k, avals
        is_small = [aval.size and at_most(prod(aval.shape[1:]), _LARGEST_PACKED) for aval in avals]
        counts = Counter(aval.dtype for aval in compress(avals, is_small))
        self.types: list[ShapedArray] = []
        # For each result, its array and, if that is shared, its first column there.
        self.places: list[tuple[int, int | None]] = []
        shared: dict[DType, int] = {}
        for aval, small in zip(avals, is_small, strict=True):
            if not small or counts[aval.dtype] < _FEWEST_PACKED:
                self.places.append((len(self.types), None))
                self.types.append(aval)
                continue
            number = shared.setdefault(aval.dtype, len(self.types))
            if number == len(self.types):
                self.types.append(aval.update((aval.shape[0], 0)))
            length, columns = self.types[number].shape
            self.places.append((number, columns))
            self.types[number] = aval.update((length, columns + prod(aval.shape[1:])))

    def written(self, stacks: list[Tensor], position: Expr, rows: Sequence[Tensor]) -> list[Tensor]:
        """Return the arrays with one step's rows in them."""

        def write(row: Tensor, column: int | None, at: Sequence[Expr]) -> tuple[Sequence[Expr], Expr, None]:
            return _indices([position, *at], column, row.shape), row[at], None

        stacks = list(stacks)
        for row, (number, column) in zip(rows, self.places, strict=True):
            stacks[number] = self.k.update(
                stacks[number], row.shape, partial(write, row, column), distinct=range(len(row.shape))
            )
        return stacks

    def results(self, stacks: Sequence[Tensor]) -> list[Tensor]:
        """Return the results, given the filled arrays."""

        def result(aval: ShapedArray, place: tuple[int, int | None]) -> Tensor:
            return self.k.compute(
                aval.shape, lambda at: stacks[place[0]][_indices(at, place[1], aval.shape[1:])]
            )

        return list(map(result, self.avals, self.places))


def _indices(at: Sequence[Expr], column: int | None, row: Shape) -> Sequence[Expr]:
    return at if column is None else [at[0], index.flatten(at[1:], row) + column]
