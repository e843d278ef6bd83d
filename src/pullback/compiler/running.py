"""Plans running totals."""

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import WIDER
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic

# A longer floating-point run is cut into blocks of this length, which bounds the growth of rounding errors.
_BLOCK = 1024
_SHORT_BLOCK, _MANY_RUNS = 32, 4096


def accumulate(k: Builder, op: str, x: Tensor, axis: int) -> Tensor:
    """Return the running combination of `x` by `op` along `axis`."""
    length = x.shape[axis]
    # A sum of symbolic length stays accurate in double precision, where blocks would need divisions.
    is_widened = is_symbolic(length) and op == "add" and x.dtype in WIDER
    if x.dtype in dtypes.HALF or is_widened:
        dtype = WIDER.get(x.dtype, dtypes.FLOAT32)
        wide = accumulate(k, op, k.compute(x.shape, lambda at: scalar.convert(x[at], dtype)), axis)
        return k.compute(x.shape, lambda at: scalar.convert(wide[at], x.dtype))
    # A GPU needs many short runs, whatever the dtype.
    is_few = k.machine.is_gpu and x.size < length * _MANY_RUNS
    block = _SHORT_BLOCK if is_few else _BLOCK
    if is_symbolic(length) or length <= 4 * block or (x.dtype not in dtypes.INEXACT and not is_few):
        return k.accumulate(op, x, axis)
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], -(-length // block)
    blocks = k.compute(
        (*before, count, block, *after),
        lambda at: x[[*at[:axis], at[axis] * block + at[axis + 1], *at[axis + 2 :]]],
    )
    within = k.accumulate(op, blocks, axis + 1)
    totals = k.compute(
        (*before, count, *after), lambda at: within[[*at[: axis + 1], block - 1, *at[axis + 1 :]]]
    )
    across = accumulate(k, op, totals, axis)

    def joined(at: Indices) -> Expr:
        earlier = across[[*at[:axis], at[axis] - 1, *at[axis + 2 :]]]
        return scalar.select(at[axis] > 0, scalar.apply(op, earlier, within[at]), within[at])

    whole = k.reshape(k.compute(blocks.shape, joined), (*before, count * block, *after))
    return k.compute(x.shape, whole.__getitem__)
