"""Plans sums of products: matrix products, batched or not, and convolutions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from math import prod

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr, variable
from pullback.compiler.graph import Formula, Tensor
from pullback.compiler.reduction import LONGEST_UNROLLED, Element, reduce_elements, reduce_tensor
from pullback.compiler.statements import Axis, Contraction, Level, Loop, Statement, Tile
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, smaller, typical
from pullback.core.dtypes import DType
from pullback.core.types import Shape

# Products with fewer multiplications than this in each matrix cannot repay a call of the tile kernel.
_SMALLEST_TILED = 384
# A product with a few rows or columns and no more terms than this does better to fuse with its neighbours.
_LONGEST_THIN_SUM = 16
# Each row of a tile takes an address register, of which x86 can spare eight.
_MOST_ROWS = 8
# Terms in one run of a tile. Longer sums are cut, for accuracy and so that the operands stay in cache; into
# shorter pieces where the result is small, since the pieces are then all that threads can share.
_LONGEST_SUM = 2048
_SHORT_SUM = 256
_SMALL_RESULT = 1 << 15
# A right operand of up to this many bytes stays in the second-level cache while rows go by.
_CACHED_BYTES = 256 << 10
# Strides from here up use so few cache sets that a copy in panel order pays.
_CONFLICTING_STRIDE = 1024


def contract(k: Builder, shape: Shape, depth: Shape, left: Element, right: Element, dtype: DType) -> Tensor:
    """Return the tensor of `shape` that sums `left * right` over further axes with the extents `depth`.

    Both functions take the result's indices followed by the summed ones.
    """
    domain = (*shape, *depth)
    working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
    if working is not dtype:
        total = contract(k, shape, depth, left, right, working)
        return k.compute(shape, lambda at: scalar.convert(total[at], dtype))
    axes = index.axes_of(domain)
    x, y = scalar.convert(left(axes), dtype), scalar.convert(right(axes), dtype)
    if dtype.itemsize < 4 or not _deserves_tiles(axes[: len(shape)], typical(prod(depth)), x, y):
        return _summed(k, shape, domain, x, y)
    if dtype not in dtypes.COMPLEX:
        return _tiled(k, shape, domain, x, y)
    (a, b), (c, d) = ((scalar.real(z), scalar.imag(z)) for z in (x, y))
    ac, bd, ad, bc = (_tiled(k, shape, domain, *pair) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return k.compute(shape, lambda at: scalar.make_complex(ac[at] - bd[at], ad[at] + bc[at]))


def _deserves_tiles(result_axes: Indices, terms: int, x: Expr, y: Expr) -> bool:
    rows, columns = (
        prod(
            typical(index.extent(axis)) for axis in result_axes if axis.variables & a.variables & ~b.variables
        )
        for a, b in ((x, y), (y, x))
    )
    if (min if terms <= _LONGEST_THIN_SUM else max)(rows, columns) <= LONGEST_UNROLLED:
        return False
    return terms > LONGEST_UNROLLED and min(rows, columns) > 1 and rows * columns * terms >= _SMALLEST_TILED


def _through_views(element: Expr) -> tuple[Tensor, Expr] | None:
    """Return the tensor that `element` finally reads and the offset in it, if that is affine."""
    found = None
    while element.op == "read":
        tensor = element.attribute
        offset = index.flatten(element.args, tensor.shape)
        if all(atom.op == "variable" for atom in index.split(offset)[0]):
            found = tensor, offset
        if not isinstance(tensor, Formula) or tensor.body.op != "read":
            break
        element = tensor.instance(element.args)
    return found


def _summed(k: Builder, shape: Shape, domain: Shape, x: Expr, y: Expr) -> Tensor:
    """Sum as an ordinary reduction, with the loops in the order of the larger operand's memory."""
    axes = index.axes_of(domain)
    order = list(range(len(domain)))
    places = [place for place in map(_through_views, (x, y)) if place]
    terms = typical(prod(domain[len(shape) :]))
    if places and terms > LONGEST_UNROLLED:
        strides = index.split(max(places, key=lambda place: typical(place[0].size))[1])[0]
        order.sort(key=lambda axis: -abs(typical(strides.get(axes[axis], 1 << 62))))
    term = scalar.product(x, y) if terms > 1 else x * y
    total = reduce_elements(
        k,
        "add",
        tuple(domain[axis] for axis in order),
        [position for position, axis in enumerate(order) if axis >= len(shape)],
        lambda at: scalar.substitute(
            term, {axes[axis]: value for axis, value in zip(order, at, strict=True)}
        ),
    )
    return k.compute(shape, lambda at: total[[at[axis] for axis in order if axis < len(shape)]])


@dataclass(eq=False)
class _Axis:
    """A loop of the contraction, with the distance of one step in each tensor."""

    extent: int
    left: int
    right: int
    out: int

    def swapped(self) -> _Axis:
        return replace(self, left=self.right, right=self.left)


def _in_memory(k: Builder, element: Expr, axes: Indices) -> tuple[Tensor, Expr]:
    if place := _through_views(element):
        return place
    if element.op in ("convert", "real", "imag") and (place := _through_views(element.args[0])):
        source = place[0]
        return k.compute(source.shape, lambda at: scalar.with_operands(element, (source[at],))), place[1]
    used = [axis for axis in axes if axis.variables & element.variables]
    shape = tuple(map(index.extent, used))
    copy = k.compute(shape, lambda at: scalar.substitute(element, dict(zip(used, at, strict=True))))
    return copy, index.flatten(used, shape)


def _coalesced(axes: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for axis in axes:
        spans = tuple(axis.extent * step for step in (axis.left, axis.right, axis.out))
        if merged and (merged[-1].left, merged[-1].right, merged[-1].out) == spans:
            merged[-1] = replace(axis, extent=merged[-1].extent * axis.extent)
        elif axis.extent != 1:
            merged.append(axis)
    return merged


def _tiled(k: Builder, shape: Shape, domain: Shape, x: Expr, y: Expr) -> Tensor:
    axes = index.axes_of(domain)
    (left, left_offset), (right, right_offset) = _in_memory(k, x, axes), _in_memory(k, y, axes)
    out_offset = index.flatten(axes[: len(shape)], shape)
    strides = [index.split(offset)[0] for offset in (left_offset, right_offset, out_offset)]
    loops = [
        _Axis(size, *(terms.get(axis, 0) for terms in strides))
        for size, axis in zip(domain, axes, strict=True)
    ]
    kept = _coalesced(loops[: len(shape)])
    summed = _coalesced(
        sorted(loops[len(shape) :], key=lambda axis: -abs(typical(axis.left)) - abs(typical(axis.right)))
    )
    lanes: int = k.machine.vector_bytes // x.dtype.itemsize
    operands = [_Operand(tensor, offset - index.linear(terms.items())) for tensor, offset, terms in (
        (left, left_offset, {axis: strides[0].get(axis, 0) for axis in axes}),
        (right, right_offset, {axis: strides[1].get(axis, 0) for axis in axes}),
    )]  # fmt: skip
    if k.machine.is_gpu:
        return k.reshape(_as_one_statement(k, kept, summed, *operands), shape)

    def cost(column: _Axis) -> float:
        """Cycles for the multiplications, and for transposing what does not run along `column`."""
        width = typical(column.extent)
        multiplications = typical(prod(domain)) / width * -(-width // lanes) / 2
        operand = right if column.right else left
        # An operand that a loop does not change is transposed once, outside it.
        moved = typical(operand.size) * (k.home([operand]) is k.block) * (column.left + column.right != 1)
        return multiplications + 0.4 * moved + 0.6 * typical(prod(shape)) * (column.out != 1)

    # Behind its views an operand may turn out to be a broadcast, which leaves nothing to reuse.
    if not (candidates := [axis for axis in reversed(kept) if bool(axis.left) != bool(axis.right)]):
        return _summed(k, shape, domain, x, y)
    column = min(candidates, key=cost)
    position = kept.index(column)
    if column.left:
        kept, summed = [axis.swapped() for axis in kept], [axis.swapped() for axis in summed]
        operands.reverse()
    order = [*range(position), *range(position + 1, len(kept)), position]
    result = _Tiling(k, [kept[at] for at in order], summed, *operands).result()
    extents = tuple(axis.extent for axis in kept)
    return k.reshape(k.compute(extents, lambda at: result[[at[axis] for axis in order]]), shape)


@dataclass
class _Operand:
    tensor: Tensor
    start: Expr


def _as_one_statement(
    k: Builder, kept: list[_Axis], summed: list[_Axis], left: _Operand, right: _Operand
) -> Tensor:
    """Leave the tiling to the back end. A long sum is cut into equal pieces, if it has any."""
    size, terms, first = prod(axis.extent for axis in kept), prod(axis.extent for axis in summed), summed[0]
    most = terms // (_SHORT_SUM if size <= _SMALL_RESULT else 4 * _LONGEST_SUM)
    pieces = max(
        [count for count in range(1, min(most, first.extent, 4096) + 1) if not first.extent % count] or [1]
    )
    length = first.extent // pieces
    axes = [Axis(*astuple(axis)) for axis in kept]
    axes = [Axis(pieces, first.left * length, first.right * length, size), *axes] if pieces > 1 else axes
    depth = [Axis(*astuple(axis)) for axis in (replace(first, extent=length), *summed[1:])]
    tensors, starts = (left.tensor, right.tensor), (left.start, right.start)
    [parts] = k.routine(
        tensors,
        [((pieces, size), left.tensor.dtype)],
        lambda out: Contraction(out[0], *tensors, starts, axes, depth),
        pinned=any(start.variables for start in starts),
    )
    return reduce_tensor(k, "add", parts, [0]) if pieces > 1 else parts


@dataclass(eq=False)
class _Blocks:
    """An axis cut into blocks of `size`.

    The last block moves back to fit, and repeats some work. A symbolic axis may be too short for that, so
    there it is cut off.
    """

    axis: _Axis
    size: int

    @property
    def count(self) -> int:
        return -(-self.axis.extent // self.size)

    def first(self, block: Expr) -> Expr:
        first, extent = block * self.size, self.axis.extent
        return first if is_symbolic(extent) else scalar.apply("min", first, extent - self.size)

    def real(self, block: Expr) -> Expr:
        return scalar.apply("min", self.axis.extent - self.first(block), self.size)


# Where, in an operand, the tile with these numbers of blocks starts.
_Start = Callable[[dict[_Blocks, Expr]], Expr]


class _Tiling:
    """The loops around one `Tile`. The last of `kept` is the column axis, which the left operand lacks."""

    def __init__(
        self, k: Builder, kept: list[_Axis], summed: list[_Axis], left: _Operand, right: _Operand
    ) -> None:
        self.k, self.summed, self.left, self.right = k, summed, left, right
        self.shape, self.dtype = tuple(axis.extent for axis in kept), left.tensor.dtype
        for position, axis in enumerate(kept):
            axis.out = prod(self.shape[position + 1 :])
        row = max(
            (axis for axis in reversed(kept[:-1]) if not axis.right),
            key=lambda axis: min(typical(axis.extent), 16),
        )
        self.rows, self.columns = self._tile_shape(row, kept[-1])
        blocks = {row: self.rows, kept[-1]: self.columns}
        self.blocks = [blocks.get(axis) or _Blocks(axis, 1) for axis in kept]
        self.terms = prod(axis.extent for axis in summed)

    def _tile_shape(self, row: _Axis, column: _Axis) -> tuple[_Blocks, _Blocks]:
        machine = self.k.machine
        lanes: int = machine.vector_bytes // self.dtype.itemsize
        height, width = typical(row.extent), typical(column.extent)

        def cycles(tile: tuple[int, int]) -> float:
            # Two multiplications or two loads a cycle, four cycles of latency, and the second-level cache.
            rows, vectors = tile
            step = max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.3 * vectors + 0.1 * rows
            return -(-height // rows) * -(-width // (vectors * lanes)) * step

        tiles = [
            (rows, vectors)
            for rows in range(1, min(height, _MOST_ROWS) + 1)
            for vectors in range(1, 5)
            if (rows + 1) * vectors < machine.vector_registers
        ]
        rows, vectors = min(tiles, key=cycles)
        return _Blocks(row, rows), _Blocks(column, min(vectors * lanes, width))

    def _packed(self, operand: _Operand, side: str, inner: _Blocks) -> _Start:
        """Copy an operand so that each tile reads consecutive memory; return where a tile starts in it."""
        outer = [blocks for blocks in self.blocks if getattr(blocks.axis, side)]
        shape = (*(blocks.count for blocks in outer), *(axis.extent for axis in self.summed), inner.size)
        source, start = operand.tensor, operand.start
        flat = self.k.reshape(source, (source.size,))

        def element(at: Indices) -> Expr:
            firsts = [blocks.first(block) for blocks, block in zip(outer, at, strict=False)]
            axes = [*(blocks.axis for blocks in outer), *self.summed, inner.axis]
            steps = [getattr(axis, side) for axis in axes]
            return flat[[index.linear(zip([*firsts, *at[len(outer) :]], steps, strict=True)) + start]]

        operand.tensor = self.k.compute(shape, element)
        for position, axis in enumerate([*self.summed, inner.axis], len(outer)):
            setattr(axis, side, prod(shape[position + 1 :]))
        zeros = [index.index(0)] * (len(self.summed) + 1)
        return lambda at: index.flatten([*(at[blocks] for blocks in outer), *zeros], shape)

    def _turn_if_windows_overlap(self, operand: _Operand, column: _Axis) -> None:
        """Transpose the right operand once to make its columns adjacent, where packing would repeat it."""
        source, step = operand.tensor, column.right
        others = [
            axis
            for axis in (*[blocks.axis for blocks in self.blocks], *self.summed)
            if axis.right and axis is not column
        ]
        fine = [axis for axis in others if at_most(axis.right + 1, step)]
        span = step * column.extent
        read = prod(axis.extent for axis in others) * column.extent
        if typical(read) < 2 * typical(source.size) or operand.start is not index.index(0):
            return
        if (
            not at_most(1, step)
            or source.size % span
            or any(not at_most(0, axis.right) or (axis not in fine and axis.right % span) for axis in others)
        ):
            return
        if at_most(sum(axis.right * (axis.extent - 1) for axis in fine) + 1, step):
            planes = self.k.reshape(source, (source.size // span, column.extent, step))
            operand.tensor = self.k.compute(
                (source.size // span, step, column.extent), lambda at: planes[at[0], at[2], at[1]]
            )
            for axis in fine:
                axis.right *= column.extent
            column.right = 1

    def _placed(self, operand: _Operand, side: str, inner: _Blocks) -> _Start:
        if side == "right" and inner.axis.right != 1:
            self._turn_if_windows_overlap(operand, inner.axis)
        reuses = prod(blocks.count for blocks in self.blocks if not getattr(blocks.axis, side))
        stride = abs(typical(getattr(self.summed[-1], side))) * self.dtype.itemsize
        conflicts = stride >= _CONFLICTING_STRIDE and typical(self.terms) >= 64 and typical(reuses) >= 4
        if conflicts or (side == "right" and inner.axis.right != 1):
            return self._packed(operand, side, inner)
        return lambda at: self._offset(at, side) + operand.start

    def _offset(self, at: dict[_Blocks, Expr], side: str) -> Expr:
        return index.linear((blocks.first(at[blocks]), getattr(blocks.axis, side)) for blocks in self.blocks)

    def result(self) -> Tensor:
        size, outermost, terms = prod(self.shape), self.summed[0], typical(self.terms)
        longest = _SHORT_SUM if typical(size) <= _SMALL_RESULT and terms >= 4 * _SHORT_SUM else _LONGEST_SUM
        most = larger(smaller(outermost.extent, -(-self.terms // longest)), 1)
        piece = larger(-(-outermost.extent // most), 1)
        pieces = -(-outermost.extent // piece)
        columns = typical(prod(blocks.axis.extent for blocks in self.blocks if not blocks.axis.left))
        cached = columns * terms // typical(pieces) * self.dtype.itemsize <= _CACHED_BYTES
        # Batches outermost; then rows, if the right operand stays in cache, and otherwise its panels.
        order = sorted(
            self.blocks,
            key=lambda b: 0 if b.axis.left and b.axis.right else 1 + (cached == (not b.axis.left)),
        )
        starts = self._placed(self.left, "left", self.rows), self._placed(self.right, "right", self.columns)
        sums = partial(self._partial_sums, order, starts, piece)
        if is_symbolic(pieces):
            # The first piece is often the only one, so the others are added to it in place.
            first, others = (
                self.k.reshape(sums(*run), (run[1], size)) for run in ((0, 1), (1, larger(pieces - 1, 0)))
            )
            total = self.k.update(
                first, others.shape, lambda at: ([index.index(0), at[1]], others[at], None), "add"
            )
        else:
            total = (
                reduce_tensor(self.k, "add", self.k.reshape(sums(0, pieces), (pieces, size)), [0])
                if pieces > 1
                else sums(0, 1)
            )
        return self.k.reshape(total, self.shape)

    def _partial_sums(
        self, order: Sequence[_Blocks], starts: Sequence[_Start], piece: int, skipped: int, count: int
    ) -> Tensor:
        """Return the sums over `count` pieces of the outermost summed axis, each of length `piece`."""
        counts, outermost = (count, *(blocks.count for blocks in order)), self.summed[0]
        task = variable("tile", prod(counts))
        part, *positions = index.unflatten(task if task.high else index.index(0), counts)
        at, first = dict(zip(order, positions, strict=True)), (part + skipped) * piece
        levels = [Level(index.index(axis.extent), axis.left, axis.right) for axis in self.summed]
        levels[0] = levels[0]._replace(steps=scalar.apply("min", outermost.extent - first, piece))
        offsets = (
            self._offset(at, "out") + part * prod(self.shape),
            starts[0](at) + first * outermost.left,
            starts[1](at) + first * outermost.right,
        )
        operands, row = (self.left.tensor, self.right.tensor), self.rows.axis
        is_ragged = is_symbolic(row.extent, self.columns.axis.extent, self.terms)
        real = (self.rows.real(at[self.rows]), self.columns.real(at[self.columns])) if is_ragged else None

        def nest(outputs: Sequence[Tensor]) -> Statement:
            sizes = self.rows.size, self.columns.size
            tile = Tile(outputs[0], *operands, offsets, *sizes, row.out, row.left, tuple(levels), real)
            return Loop(task, [tile], 1)

        moves = bool(self.left.start.variables | self.right.start.variables)  # with an enclosing loop
        return self.k.routine(operands, [((count, *self.shape), self.dtype)], nest, pinned=moves)[0]
