"""Replaces loads that would have to gather their lanes by loads from a copy that is laid out for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from pullback.compiler import index, scalar
from pullback.compiler.builder import Machine
from pullback.compiler.expression import Expr, variable
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Loop, Statement, Store, Transposition
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, typical

# Up to this stride, wide accesses and shuffles are quicker than a gather or a scatter.
LONGEST_SHUFFLED_STRIDE = 10
# A copy pays if it is read this often, or if it can be made by transposing blocks of at least this size.
_FEWEST_USES = 8
_SMALLEST_BLOCK = 8
_ROW_PADDING = 16


@dataclass
class Surrounding:
    """A loop of the user's, and the statements that are to run before it."""

    steps: int
    variables: int
    written: frozenset[Tensor]
    before: list[Statement] = field(default_factory=list)
    copies: dict[tuple[Expr, Expr], Expr] = field(default_factory=dict)


class Packer:
    """Packs the loads of one nest. `around` lists the user's loops around it, outermost first."""

    def __init__(self, machine: Machine, nest: Loop, around: Sequence[Surrounding]) -> None:
        self.machine, self.around = machine, around
        self.here = Surrounding(1, 0, nest.writes)

    def _invariant_in(self, tensor: Tensor, offset: Expr) -> list[Surrounding]:
        """Return the places before which a copy could be made, outermost first."""
        places = [self.here]
        for loop in reversed(self.around):
            if tensor.storage in loop.written or loop.variables & offset.variables:
                break
            places.insert(0, loop)
        return places

    def uses_of_copy(self, tensor: Tensor, offset: Expr, vector: Loop, loops: Sequence[Loop]) -> int:
        """Return how often each element of a copy would be read, or 0 if there should be no copy."""
        if tensor.storage in self.here.written or index.stride(offset, vector.variable) in (0, 1, -1, None):
            return 0
        if any(atom.op != "variable" for atom in index.split(offset)[0]):
            return 0
        moving = [at for at, loop in enumerate(loops) if loop.variable.variables & offset.variables]
        uses = prod(typical(loop.steps) for at, loop in enumerate(loops[: moving[-1]]) if at not in moving)
        uses *= prod(place.steps for place in self._invariant_in(tensor, offset))
        across = [loops[at].variable for at in moving]
        if (
            uses < _FEWEST_USES
            and abs(typical(index.stride(offset, vector.variable) or 0)) <= LONGEST_SHUFFLED_STRIDE
        ):
            return 0
        return (
            uses
            if uses >= _FEWEST_USES or _block(self.machine, tensor, offset, vector.variable, across)
            else 0
        )

    def packed(self, statement: Statement, loops: tuple[Loop, ...] = ()) -> Statement:
        """Return the nest with its loads redirected. The loops that copy join the places' lists."""
        if isinstance(statement, Loop):
            return statement.with_bodies(
                lambda body: [self.packed(child, (*loops, statement)) for child in body]
            )
        vector = next((loop for loop in loops if loop.lanes > 1), None)
        if vector is None or not isinstance(statement, Store):
            return statement

        def from_copy(load: Expr) -> Expr:
            if len(load.args) > 1 or not self.uses_of_copy(load.attribute, load.args[0], vector, loops):
                return load
            place, key = self._invariant_in(load.attribute, load.args[0])[0], (load, vector.variable)
            if key not in place.copies:
                axes = [
                    loop.variable
                    for loop in loops
                    if loop is not vector and loop.variable.variables & load.variables
                ]
                axes.append(vector.variable)
                # Rows that lie a multiple of a kilobyte apart would compete for a few places in the cache.
                pitch = vector.steps + _ROW_PADDING * (vector.steps * load.dtype.itemsize % 1024 == 0)
                copy = load.attribute.stand_in((*map(index.extent, axes[:-1]), pitch))
                place.copies[key] = copy.load(index.flatten(axes, copy.shape))
                store = Store(copy, place.copies[key].args[0], load, scalar.all_of())
                place.before.append(_nested(axes, store))
            return place.copies[key]

        loads = [part for part in statement.parts if part.op == "load"]
        if all(from_copy(load) is load for load in loads):
            return statement
        return statement.rewritten(scalar.Rewriter("load", from_copy).rewrite)


def _nested(axes: Sequence[Expr], statement: Statement) -> Statement:
    for axis in reversed(axes):
        statement = Loop(axis, [statement], 1, True)
    return statement


def _block(
    machine: Machine, tensor: Tensor, offset: Expr, along: Expr, axes: Sequence[Expr]
) -> tuple[Expr, int] | None:
    """Return the axis that runs through a load's memory, and the size of blocks that swap it with `along`."""
    adjacent = [axis for axis in axes if axis is not along and index.stride(offset, axis) == 1]
    across = max(adjacent, key=lambda axis: typical(index.extent(axis)), default=None)
    if across is None or tensor.dtype in dtypes.COMPLEX or tensor.dtype.itemsize < 4:
        return None
    fits = max(min(typical(index.extent(along)), typical(index.extent(across))), 1)
    size = min(1 << fits.bit_length() - 1, machine.vector_bytes // tensor.dtype.itemsize)
    return (across, size) if fits >= _SMALLEST_BLOCK and index.is_within(offset, tensor.size) else None


def as_transposition(machine: Machine, nest: Loop) -> Loop | None:
    """Return the loop over blocks that does the work of a nest, if all that the nest does is to transpose."""
    axes: list[Expr] = []
    store: Statement = nest
    while isinstance(store, Loop) and len(store.body) == 1 and store.grain == 1:
        axes.append(store.variable)
        store = store.body[0]
    if (
        not isinstance(store, Store)
        or store.value.op != "load"
        or store.combine
        or store.guard is not scalar.all_of()
    ):
        return None
    source, offsets = store.value.attribute, (store.offset, store.value.args[0])
    along = next((axis for axis in axes if index.stride(store.offset, axis) == 1), None)
    if (
        along is None
        or source.storage is store.tensor.storage
        or not (source_row := index.stride(offsets[1], along))
    ):
        return None
    if source_row == 1 or not (block := _block(machine, source, offsets[1], along, axes)):
        return None
    across, size = block
    if not (target_row := index.stride(store.offset, across)):
        return None
    counts = tuple(
        -(-index.extent(axis) // size) if axis in (along, across) else index.extent(axis) for axis in axes
    )
    task = variable("block", prod(counts))
    firsts = dict(zip(axes, index.unflatten(task, counts), strict=True))
    for axis in (along, across):
        firsts[axis] *= size
        if not is_symbolic(index.extent(axis)):  # The last block moves back to fit, and copies some again.
            firsts[axis] = scalar.apply("min", firsts[axis], index.extent(axis) - size)
    rows, columns = (scalar.apply("min", index.extent(axis) - firsts[axis], size) for axis in (along, across))
    real = None if rows is columns is index.index(size) else (rows, columns)
    target, start = (scalar.substitute(offset, firsts) for offset in offsets)
    return Loop(
        task, [Transposition(store.tensor, source, (target, start), size, (target_row, source_row), real)], 1
    )
