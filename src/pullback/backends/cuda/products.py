"""Contractions: tiled in shared memory, or, if they are large and plain, left to cuBLAS."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from pullback.backends.cuda.kernels import Barrier, Launch, block_number, thread_number
from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, constant, variable
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Access, Axis, Contraction, Loop, Statement, Store
from pullback.core import dtypes

# A block is a square of threads with this side, and takes this many terms at a time.
_SIDE = 16
_MOST_PER_THREAD = 4
_SMALLEST_FOR_CUBLAS = 1 << 27


@dataclass(eq=False)
class Gemm(Statement):
    """cuBLAS's product, whose matrices are stored by columns. `sizes` are m, n and k."""

    out: Tensor
    # For each factor: its tensor, its first element, whether it is transposed, and its leading dimension.
    factors: Sequence[tuple[Tensor, Expr, bool, int]]
    sizes: tuple[int, int, int]

    def own_accesses(self) -> Iterable[Access]:
        return *[Access(factor[0], None, False) for factor in self.factors], Access(self.out, None, True)

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        return f"{text(self.out)} = gemm {self.sizes} of {', '.join(text(each[0]) for each in self.factors)}"


def _extent(axes: Sequence[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def _as_gemm(job: Contraction) -> Gemm | None:
    if len(job.kept) != 2 or len(job.summed) != 1 or job.out.dtype not in dtypes.FLOATING:
        return None
    (outer, inner), [depth] = job.kept, job.summed
    if outer.right or inner.left or not _SMALLEST_FOR_CUBLAS <= _extent([outer, inner, depth]):
        return None
    # By columns, the result is the transpose: the right operand's times the left one's.
    factors = []
    for tensor, start, steps, sizes in (
        (job.right, job.starts[1], (inner.right, depth.right), (inner.extent, depth.extent)),
        (job.left, job.starts[0], (depth.left, outer.left), (depth.extent, outer.extent)),
    ):
        is_turned = steps[0] != 1
        if (
            steps[is_turned] != 1
            or not sizes[is_turned] <= steps[not is_turned] < 2**31
            or max(sizes) >= 2**31
        ):
            return None
        factors.append((tensor, start, is_turned, steps[not is_turned]))
    return Gemm(job.out, factors, (inner.extent, outer.extent, depth.extent))


def scheduled_product(job: Contraction) -> Statement:
    """Return the launch or the call that does a contraction."""
    if (
        job.kept[-1].left and not job.kept[-1].right
    ):  # Neighbouring threads should write neighbouring elements.
        job = job.swapped()
    return _as_gemm(job) or _tiled(job)


def _tiled(job: Contraction) -> Launch:
    rows = [axis for axis in job.kept if axis.left and not axis.right]
    columns = [axis for axis in job.kept if axis.right and not axis.left]
    batch = [axis for axis in job.kept if bool(axis.left) == bool(axis.right)]
    shares = [min(-(-_extent(axes) // _SIDE), _MOST_PER_THREAD) for axes in (rows, columns)]
    counts = _extent(batch), *[-(-_extent(axes) // (_SIDE * n)) for axes, n in zip((rows, columns), shares)]
    member, *tiles = index.unflatten(block_number(prod(counts)), counts)
    own = index.unflatten(thread := thread_number(_SIDE**2), (_SIDE, _SIDE))
    always, steps = scalar.all_of(), -(-_extent(job.summed) // _SIDE)
    step, within = variable("terms", steps) if steps > 1 else index.index(0), variable("term", _SIDE)

    def offsets(*positions: tuple[Expr, Sequence[Axis]]) -> tuple[Expr, ...]:
        indices = [
            x for at, axes in positions for x in index.unflatten(at, tuple(axis.extent for axis in axes))
        ]
        return job.offsets(indices, [axis for _, axes in positions for axis in axes])

    panels, fetches, factors = list[Tensor](), list[Statement](), list[list[Expr]]()
    for side, (tensor, axes) in enumerate([(job.left, rows), (job.right, columns)]):
        pitch = _SIDE * shares[side] + 1  # An odd length spreads a column over the banks.
        panels.append(panel := tensor.stand_in((_SIDE, pitch)))
        # A warp reads along whichever axis runs through memory.
        line, term = own if job.summed[-1][1 + side] == 1 else own[::-1]
        for part in range(shares[side]):
            position, depth = (tiles[side] * shares[side] + part) * _SIDE + line, step * _SIDE + term
            value = tensor.load(offsets((member, batch), (position, axes), (depth, job.summed))[side])
            value = scalar.select((position < _extent(axes)) & (depth < _extent(job.summed)), value, 0)
            fetches.append(Store(panel, term * pitch + part * _SIDE + line, value, always))
        factors.append(
            [panel.load(within * pitch + part * _SIDE + own[side]) for part in range(shares[side])]
        )
    totals, first, sums, last = job.out.stand_in((prod(shares),)), [], [], []
    for number, parts in enumerate(product(*map(range, shares))):
        at = index.index(number)
        first.append(Store(totals, at, constant(0, totals.dtype), always))
        sums.append(
            Store(totals, at, scalar.product(factors[0][parts[0]], factors[1][parts[1]]), always, "add")
        )
        row, column = ((tiles[side] * shares[side] + parts[side]) * _SIDE + own[side] for side in (0, 1))
        out = offsets((member, batch), (row, rows), (column, columns))[2]
        last.append(Store(job.out, out, totals.load(at), (row < _extent(rows)) & (column < _extent(columns))))
    body = [*fetches, Barrier(), Loop(within, sums), Barrier()]
    body = [Loop(step, body)] if steps > 1 else body
    return Launch(prod(counts), index.extent(thread), [*first, *body, *last], panels, [totals])
