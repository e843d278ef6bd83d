"""Kernels that take sizes and strides, so that large eager operations compile nothing for a new shape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cache import cached, key_of
from pullback.backends.cpu.boundary import Interface
from pullback.backends.cpu.compilation import Loaded, translate
from pullback.backends.cpu.native import processor
from pullback.compiler import index, scalar
from pullback.compiler.expression import INDEX, Expr, variable
from pullback.compiler.graph import Block, Tensor
from pullback.compiler.printing import program_text
from pullback.compiler.statements import Level, Loop, Program, Statement, Store, Tile
from pullback.core import dtypes
from pullback.core.dtypes import DType

# A kernel takes an int64 array of sizes and then its arrays, whose layout it does not check.
Kernel = Callable[..., Any]

# No size or stride reaches the first of these, and so no offset reaches the second.
_LONGEST = 2**40
_UNBOUNDED = 2**200


class Element(NamedTuple):
    """A formula in one element of each of some arrays, with their dtypes and its own."""

    value: Callable[[Sequence[Expr]], Expr]
    operands: Sequence[DType]
    result: DType


class _Nest:
    """The parts of one kernel."""

    def __init__(self, *element_dtypes: DType) -> None:
        block = Block(None)
        self.sizes, *self.tensors = (
            Tensor(block, (_UNBOUNDED,), dtype) for dtype in (dtypes.INT64, *element_dtypes)
        )
        self.count = 0

    def offset(self, at: Sequence[Expr], known_stride: int | None, along: int = -1) -> Expr:
        """Return the offset of an element. The strides are the next sizes, but one of them may be known."""
        strides = [self.size() for _ in at]
        strides[along] = strides[along] if known_stride is None else index.index(known_stride)
        return index.linear([(position * stride, 1) for position, stride in zip(at, strides, strict=True)])

    def size(self) -> Expr:
        """Return the next of the sizes."""
        self.count += 1
        return scalar.clamp(scalar.convert(self.sizes.load(index.index(self.count - 1)), INDEX), 0, _LONGEST)

    def compiled(self, statement: Statement) -> Kernel:
        program, target = Program([self.sizes, *self.tensors], [], [statement]), processor()
        loaded = Loaded(
            cached(key_of(program_text(program), *target), lambda: translate(program, target)), {}
        )
        return loaded.builtin(Interface([None] * len(program.inputs), [], [], [], None))


def _lanes(*element_dtypes: DType) -> int:
    return int(
        processor().machine.vector_bytes // max([4, *[dtypes.real_dtype(x).itemsize for x in element_dtypes]])
    )


def _variables(count: int) -> list[Expr]:
    return [variable(f"i{depth}", _LONGEST) for depth in range(count)]


def elementwise_kernel(element: Element, last_strides: Sequence[int | None], rank: int) -> Kernel:
    """Return the kernel `(sizes, *operands, out)` that computes a formula for each element.

    Its sizes are the extents and then the strides of each array. Of those along the last axis, the kernel has
    `last_strides` built in, except where that holds None.
    """
    nest, axes = _Nest(*element.operands, element.result), _variables(rank)
    extents = [nest.size() for _ in axes]
    value = element.value([x.load(nest.offset(axes, last)) for x, last in zip(nest.tensors, last_strides)])
    statement: Statement = Store(nest.tensors[-1], nest.offset(axes, 1), value, scalar.all_of())
    for axis, extent in zip(reversed(axes), reversed(extents), strict=True):
        lanes = _lanes(*element.operands, element.result) if axis is axes[-1] else 1
        statement = Loop(axis, [statement], 1, True, lanes=lanes, threaded=axis is axes[0], limit=extent)
    return nest.compiled(statement)


def reduction_kernel(
    element: Element, last_strides: Sequence[int | None], op: str, has_columns: bool, shares_blocks: bool
) -> Kernel:
    """Return the kernel `(sizes, *operands, out)` that reduces a formula over `[outer, length, columns]`.

    Its sizes are those three, the number of blocks that it cuts `length` into, their length, and the strides
    of each operand. Its result is `out[outer, blocks, columns]`, and threads share either the blocks or the
    outer axis.
    """
    nest, (row, block, term, column) = _Nest(*element.operands, element.result), _variables(4)
    outer, length, columns, blocks, size = (nest.size() for _ in range(5))
    out, target, always = nest.tensors[-1], row * blocks + block, scalar.all_of()
    at = row, block * size + term, column if has_columns else index.index(0)
    value = element.value(
        [x.load(nest.offset(at, last, 1 + has_columns)) for x, last in zip(nest.tensors, last_strides)]
    )
    target, lanes = target * columns + column if has_columns else target, _lanes(element.result)
    start: Statement = Store(out, target, scalar.identity(op, element.result), always)
    add: Statement = Store(out, target, value, always, op)
    if has_columns:
        start, add = (Loop(column, [store], 1, True, lanes=lanes, limit=columns) for store in (start, add))
    terms = Loop(
        term,
        [add],
        0,
        True,
        lanes=1 if has_columns else 2 * lanes,
        limit=scalar.clamp(length - block * size, 0, size),
    )
    inner = Loop(block, [start, terms], 1, threaded=shares_blocks, limit=blocks)
    return nest.compiled(Loop(row, [inner], 1, threaded=not shares_blocks, limit=outer))


def product_kernel(dtype: DType, height: int, width: int, is_row_major: bool) -> Kernel:
    """Return the kernel `(sizes, left, right, panel, out)` of a matrix product, summed in blocks of terms.

    Its sizes are the rows, terms and columns, the number of blocks, their length, and both operands' strides.
    Each `width` columns of a block of `right` pass through `panel`. The last tiles move back to fit.
    """
    nest, (block, across, term, down) = _Nest(dtype, dtype, dtype, dtype), _variables(4)
    left, right, panel, out = nest.tensors
    rows, terms, columns, blocks, size, left_row, left_term = (nest.size() for _ in range(7))
    first_row, first_column = (
        scalar.clamp(extent - step, 0, at * step)
        for extent, step, at in ((rows, height, down), (columns, width, across))
    )
    steps, column = scalar.clamp(terms - block * size, 0, size), variable("column", width)
    value = right.load(nest.offset([block * size + term, first_column + column], 1 if is_row_major else None))
    copy = Loop(
        column,
        [Store(panel, term * width + column, value, scalar.all_of())],
        1,
        True,
        lanes=min(width, _lanes(dtype)),
    )
    offsets = (
        (block * rows + first_row) * columns + first_column,
        first_row * left_row + block * size * left_term,
        index.index(0),
    )
    tile = Tile(
        out, left, panel, offsets, height, width, columns, left_row, (Level(steps, left_term, width),)
    )
    body = [
        Loop(term, [copy], 1, threaded=True, limit=steps),
        Loop(down, [tile], 1, threaded=True, limit=(rows + (height - 1)) // height),
    ]
    return nest.compiled(
        Loop(block, [Loop(across, body, limit=(columns + (width - 1)) // width)], limit=blocks)
    )


def sizes_array(*sizes: int) -> NDArray[Any]:
    """Return sizes as a kernel takes them."""
    return np.array(sizes, np.int64)
