"""Plans reductions. Only its shape decides where a sum splits, so any thread count gives the same bits."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import prod

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger, smaller, typical
from pullback.core.types import Shape

Element = Callable[[Indices], Expr]

# Sums of this many terms are written out, so that they fuse like any other arithmetic.
LONGEST_UNROLLED = 4
# A reduction over fewer elements than this is not worth sharing between threads.
_SMALLEST_SPLIT = 1 << 15
# Elements in one block of a long run. With 64 lanes, each accumulator adds 64 terms.
_BLOCK = 4096
# A row of at most this many results is accumulated in registers; a longer one in memory, as rows stream by.
_WIDEST_IN_REGISTERS = 64
# Rows that one accumulator takes in turn, which bounds the rounding error, and the number of partial results
# that is enough to keep threads busy.
_MOST_ROWS = 512
_CHUNKS = 16
_ROWS_FOR_A_THREAD = 32
WIDER = {dtypes.FLOAT32: dtypes.FLOAT64, dtypes.COMPLEX64: dtypes.COMPLEX128}
# A sum of symbolic length is planned as a long one, but with chunks that threads can share in a short one.
_ASSUMED_LENGTH = 1 << 20
_ROWS_IF_SYMBOLIC = 64


def reduce_elements(
    k: Builder, op: str, domain: Shape, axes: Sequence[int], element: Element, may_split: bool = True
) -> Tensor:
    """Return `element` combined by `op` over `axes` of `domain`, whose order should be that of memory."""
    shape = tuple(size for axis, size in enumerate(domain) if axis not in axes)
    sample = element(index.axes_of(domain))
    if sample.dtype in dtypes.HALF:
        wide = reduce_elements(k, op, domain, axes, lambda at: scalar.convert(element(at), dtypes.FLOAT32))
        return k.compute(shape, lambda at: scalar.convert(wide[at], sample.dtype))
    start = scalar.identity(op, sample.dtype)
    terms = prod(domain[axis] for axis in axes)
    if not is_symbolic(terms) and terms <= LONGEST_UNROLLED:
        return k.compute(shape, partial(_written_out, op, domain, sorted(axes), element, start))
    long_axes = [axis for axis, size in enumerate(domain) if size != 1]

    def squeezed(at: Indices) -> Expr:
        by_axis = dict(zip(long_axes, at, strict=True))
        return element(tuple(by_axis.get(axis, index.index(0)) for axis in range(len(domain))))

    reduced = [axis in axes for axis in long_axes]
    plan = _Plan(k, op, start)
    method = plan.reduce if may_split else plan.in_one_pass
    return k.reshape(method(tuple(domain[axis] for axis in long_axes), reduced, squeezed), shape)


def reduce_tensor(k: Builder, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return `x` combined by `op` over `axes`."""
    return reduce_elements(k, op, x.shape, axes, x.__getitem__)


def _written_out(
    op: str, domain: Shape, axes: Sequence[int], element: Element, start: Expr, at: Indices
) -> Expr:
    values = []
    for point in product(*(range(domain[axis]) for axis in axes)):
        indices = list(at)
        for axis, position in zip(axes, point, strict=True):
            indices.insert(axis, index.index(position))
        values.append(element(tuple(indices)))
    return reduce(partial(scalar.apply, op), values) if values else start


class _Plan:
    def __init__(self, k: Builder, op: str, start: Expr) -> None:
        self.k, self.op, self.start = k, op, start

    def reduce(self, domain: Shape, reduced: list[bool], element: Element) -> Tensor:
        sizes = [
            typical(size, _ASSUMED_LENGTH) if gone else typical(size) for size, gone in zip(domain, reduced)
        ]
        last_reduced = max(axis for axis, gone in enumerate(reduced) if gone)
        row = prod(sizes[last_reduced + 1 :])
        if self.k.machine.is_gpu:
            return self._for_many_threads(domain, reduced, element)
        if reduced[-1] and sizes[-1] > (4 if all(reduced) else 16) * _BLOCK:
            return self._in_blocks(domain, reduced, element, len(domain) - 1, _BLOCK)
        if reduced[0] and prod(sizes) >= _SMALLEST_SPLIT:
            if all(reduced) and prod(sizes[1:]) >= _WIDEST_IN_REGISTERS:
                return reduce_tensor(
                    self.k, self.op, self.reduce(domain, [False, *reduced[1:]], element), [0]
                )
            rows = min(_MOST_ROWS, -(-sizes[0] // _CHUNKS))
            if row > _WIDEST_IN_REGISTERS and rows >= 8:
                return self._in_chunks(
                    domain, reduced, element, _ROWS_IF_SYMBOLIC if is_symbolic(domain[0]) else rows
                )
            if row <= _WIDEST_IN_REGISTERS:
                return self._in_blocks(domain, reduced, element, 0, rows)
        if not reduced[-1] and sizes[last_reduced] > 4 * _MOST_ROWS:
            return self._in_blocks(domain, reduced, element, last_reduced, _MOST_ROWS)
        return self.in_one_pass(domain, reduced, element)

    def _for_many_threads(self, domain: Shape, reduced: list[bool], element: Element) -> Tensor:
        """Cut a long reduction into parts for a block of threads each, or for columns one thread."""
        summed = [axis for axis, gone in enumerate(reduced) if gone]
        terms, longest = prod(domain[axis] for axis in summed), _BLOCK if reduced[-1] else _ROWS_FOR_A_THREAD
        if terms <= 4 * longest or (terms <= _BLOCK and prod(domain) >= terms * _BLOCK):
            return self.in_one_pass(domain, reduced, element)
        if (inner := terms // domain[summed[0]]) > longest:
            parts = self.reduce(
                domain, [gone and axis != summed[0] for axis, gone in enumerate(reduced)], element
            )
            return reduce_tensor(self.k, self.op, parts, [summed[0]])
        return self._in_blocks(domain, reduced, element, summed[0], longest // inner)

    def in_one_pass(self, domain: Shape, reduced: list[bool], element: Element) -> Tensor:
        kept = [axis for axis, gone in enumerate(reduced) if not gone]
        row = typical(prod(domain[max(axis for axis, gone in enumerate(reduced) if gone) + 1 :]))
        order = list(range(len(domain)))
        if self.k.machine.is_gpu:
            order.sort(key=reduced.__getitem__)
        elif 1 < row <= _WIDEST_IN_REGISTERS or (reduced[0] and kept):
            # Results outermost, except that a long last axis stays innermost to stream through memory.
            streams = row > _WIDEST_IN_REGISTERS
            order.sort(key=lambda axis: 2 if streams and axis == len(domain) - 1 else reduced[axis])

        def write(at: Indices) -> tuple[list[Expr], Expr, None]:
            indices = tuple(at[order.index(axis)] for axis in range(len(domain)))
            return [indices[axis] for axis in kept], element(indices), None

        base = self.k.compute(tuple(domain[axis] for axis in kept), lambda _: self.start)
        return self.k.update(base, tuple(domain[axis] for axis in order), write, self.op)

    def _in_blocks(
        self, domain: Shape, reduced: list[bool], element: Element, axis: int, size: int
    ) -> Tensor:
        """Cut `axis` into blocks, reduce within each, and then over them."""
        length = domain[axis]
        if is_symbolic(length):
            size = smaller(length, size, -(-length // larger(-(-length // size), 1)))
            count = -(-length // larger(size, 1))
        else:
            size = next((fit for fit in range(size, size // 2, -1) if length % fit == 0), size)
            count = -(-length // size)

        def blocked(at: Indices) -> Expr:
            first, step = at[axis] * size, at[axis + 1]
            is_new = first + step < length
            if is_symbolic(length):  # The last block moves back, which shows that its loads are in bounds.
                moved = scalar.clamp(first, 0, length - size)
                first, is_new = moved, step >= scalar.clamp(first - moved, 0, size)
            return scalar.select(is_new, element((*at[:axis], first + step, *at[axis + 2 :])), self.start)

        split = (*domain[:axis], count, size, *domain[axis + 1 :])
        within = [at + (at >= axis) for at, gone in enumerate(reduced) if gone]
        return self._total(
            reduce_elements(self.k, self.op, split, within, blocked), reduced[:axis].count(False)
        )

    def _total(self, parts: Tensor, axis: int) -> Tensor:
        """Combine partial results. If there may be any number, double precision stands in for more levels."""
        if not is_symbolic(parts.shape[axis]):
            return reduce_tensor(self.k, self.op, parts, [axis])
        dtype = WIDER.get(parts.dtype, parts.dtype) if self.op == "add" else parts.dtype
        total = reduce_elements(
            self.k, self.op, parts.shape, [axis], lambda at: scalar.convert(parts[at], dtype), may_split=False
        )
        return self.k.compute(total.shape, lambda at: scalar.convert(total[at], parts.dtype))

    def _in_chunks(self, domain: Shape, reduced: list[bool], element: Element, rows: int) -> Tensor:
        """Like `_in_blocks` on the first axis, but keep that axis whole, to merge with other row loops."""
        kept = [axis for axis, gone in enumerate(reduced) if not gone]
        base = self.k.compute((-(-domain[0] // rows), *(domain[axis] for axis in kept)), lambda _: self.start)
        partial_results = self.k.update(
            base,
            domain,
            lambda at: ([at[0] // rows, *(at[axis] for axis in kept)], element(at), None),
            self.op,
        )
        return self._total(partial_results, 0)
