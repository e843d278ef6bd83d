"""Reductions over sliding windows, and the padding that windows and convolutions share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pullback.core.dimensions import larger
from pullback.core.types import Shape, ShapedArray, as_shape
from pullback.lax.reducers import Reducer
from pullback.lax.reductions import identity_of
from pullback.primitives import windows
from pullback.primitives.reductions import reduce_max_p, reduce_min_p
from pullback.primitives.structure import Reduction, full, reduce_sum_p
from pullback.primitives.windows import Window, sliding_windows

PaddingLike: TypeAlias = str | Sequence[tuple[int, int]]

_POOLINGS: dict[Reduction | None, windows.Pooling] = {
    reduce_sum_p: windows.reduce_window_sum_p,
    reduce_max_p: windows.reduce_window_max_p,
    reduce_min_p: windows.reduce_window_min_p,
}


def padtype_to_pads(
    in_shape: Sequence[int], window_shape: Sequence[int], window_strides: Sequence[int], padding: str
) -> list[tuple[int, int]]:
    """Return (before, after) for each axis.

    "VALID" pads nothing. "SAME" pads so that `ceil(size / stride)` windows fit, with an odd element after;
    "SAME_LOWER" puts that element before.
    """
    kind = padding.upper()
    if kind not in ("VALID", "SAME", "SAME_LOWER"):
        raise RuntimeError(
            f"Unrecognized padding type {padding!r}. Pass 'VALID', 'SAME', 'SAME_LOWER' or pairs of sizes."
        )
    edges = []
    for size, span, stride in zip(in_shape, window_shape, window_strides, strict=True):
        total = 0 if kind == "VALID" else larger(span - 1 - (size - 1) % stride, 0)
        before = (total + (kind == "SAME_LOWER")) // 2
        edges.append((before, total - before))
    return edges


def make_window(
    name: str,
    shape: Shape,
    sizes: Sequence[int],
    strides: Sequence[int] | None,
    padding: PaddingLike,
    base_dilation: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
) -> Window:
    """Check the arguments of the function `name` that describe a window over axes of `shape`."""
    strides, base_dilation, dilation = (
        (1,) * len(shape) if steps is None else as_shape(steps)
        for steps in (strides, base_dilation, dilation)
    )
    edges: Any = ((0, 0),) * len(shape) if isinstance(padding, str) else tuple(map(as_shape, padding))
    if any(len(pair) != 2 for pair in edges):
        raise ValueError(f"{name}: cannot pad by {padding}. Give a pair (before, after) for each axis.")
    window = Window(as_shape(sizes), strides, edges, base_dilation, dilation)
    window.check(name, shape)
    if isinstance(padding, str):
        return window._replace(padding=tuple(padtype_to_pads(shape, window.spans, strides, padding)))
    return window


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: PaddingLike = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Return `reduce` over each window of an array, or of a pytree of arrays of one shape.

    Each window starts from `init_value`. Padding and the holes of `base_dilation` are left out.
    """
    reducer = Reducer("reduce_window", operand, init_value, computation)
    x = reducer.operands[0]
    window = make_window(
        "reduce_window", x.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    within = tuple(range(x.ndim))
    if reducer.reduction in _POOLINGS:
        return reducer.finish([_POOLINGS[reducer.reduction].apply(x, **window.params())])
    if reducer.reduction:
        return reducer.over([sliding_windows(x, identity_of(reducer.reduction, x.dtype), window)], within)
    views = [sliding_windows(x, fill, window) for x, fill in zip(reducer.operands, reducer.initial)]
    if not any(map(any, window.padding_config)):
        return reducer.over(views, within)
    return reducer.over(views, within, sliding_windows(full(ShapedArray(x.shape, bool), True), False, window))


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: PaddingLike,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """Return the shape of the result of `reduce_window`."""
    shape = as_shape(operand_shape)
    return make_window(
        "reduce_window", shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    ).counts(shape)
