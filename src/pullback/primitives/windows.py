"""Primitives over sliding windows: a view of all the windows, its transpose, and pooling."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import Element, reduce_elements
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, typical
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.primitives.base import Builtin, Linear, Partials, inserted
from pullback.primitives.elementwise import select
from pullback.primitives.reductions import reduce_min_p
from pullback.primitives.slicing import Padding, pad, pad_p
from pullback.primitives.structure import broadcast_to, full, iota, moveaxis, reduce_sum, reshape, squeeze

# For each axis, the elements added before and after. Negative counts remove elements.
Edges = tuple[tuple[int, int], ...]

# A window of up to 3 x 3 elements is one formula, which fuses with its neighbours and needs no accumulator.
_LARGEST_WRITTEN_OUT = 9
# Up to this many NumPy calls on long slices beat one reduction, whose inner loop is a row of the window.
_MOST_SLICES = 64


def dilated(size: int, dilation: int) -> int:
    """Return the length of `size` elements that stand `dilation` apart."""
    return size if dilation == 1 else larger((size - 1) * dilation + 1, 0)


class Window(NamedTuple):
    """Windows of `sizes` elements, `dilation` apart, starting every `strides` of a padded, dilated array."""

    sizes: Shape
    strides: Shape
    padding: Edges
    base_dilation: Shape
    dilation: Shape

    @staticmethod
    def of_params(params: dict[str, Any]) -> "Window":
        """Return the window that a pooling equation describes."""
        return Window(*[params[name] for name in _PARAMS])

    def params(self) -> dict[str, Any]:
        """Return the params of a pooling equation."""
        return dict(zip(_PARAMS, self, strict=True))

    @property
    def spans(self) -> Shape:
        return tuple(map(dilated, self.sizes, self.dilation))

    @property
    def padding_config(self) -> Padding:
        return tuple((*edges, gap - 1) for edges, gap in zip(self.padding, self.base_dilation, strict=True))

    def check(self, name: str, shape: Shape) -> None:
        """Raise unless this window can slide over an array of `shape`."""
        steps = (*self.strides, *self.base_dilation, *self.dilation)
        if any(len(field) != len(shape) for field in self) or any(
            at_most(n, 0) for n in (*self.sizes, *steps)
        ):
            raise TypeError(
                f"{name}: a window of {self.sizes} with strides {self.strides}, padding {self.padding} and "
                f"dilations {self.base_dilation} and {self.dilation} cannot slide over axes of {shape}. "
                "Give one of each for every axis; all but the padding must be positive."
            )

    def padded_shape(self, shape: Shape) -> Shape:
        """Return what dilation and padding make of `shape`."""
        axes = zip(shape, self.base_dilation, self.padding, strict=True)
        return tuple(larger(dilated(size, gap) + low + high, 0) for size, gap, (low, high) in axes)

    def counts(self, shape: Shape) -> Shape:
        """Return how many windows fit along each axis of `shape`."""
        axes = zip(self.padded_shape(shape), self.spans, self.strides, strict=True)
        return tuple(larger((room - span) // step + 1, 0) for room, span, step in axes)

    def positions(self, starts: Indices, offsets: Indices) -> list[Expr]:
        """Return where an element of a window lies in the padded array."""
        axes = zip(starts, self.strides, offsets, self.dilation, strict=True)
        return [start * step + offset * gap for start, step, offset, gap in axes]

    def without_padding(self) -> "Window":
        """Return the same window, for an array that is already dilated and padded."""
        return self._replace(padding=((0, 0),) * len(self.sizes), base_dilation=(1,) * len(self.sizes))

    def with_axis(self, axis: int) -> "Window":
        """Return the window for an array with one more axis, along which nothing is combined."""
        return Window(*[inserted(field, axis, new) for field, new in zip(self, _IDLE_AXIS, strict=True)])


_PARAMS = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
_IDLE_AXIS = (1, 1, (0, 0), 1, 1)


def padded_tensor(k: Builder, x: Tensor, fill: Expr, padding: Padding, shape: Shape) -> Tensor:
    """Return `x` padded to `shape` in the loop IR."""
    if not any(map(any, padding)):
        return x
    return pad_p.lower(
        k, array_type(shape, x.dtype), x, k.compute((), lambda _: fill), padding_config=padding
    )


def _combined(k: Builder, op: str, shape: Shape, terms: Shape, element: Element, along_rows: bool) -> Tensor:
    """Combine `element`, which takes indices into `shape` and then into `terms`, over the latter."""
    sample = element(index.axes_of((*shape, *terms)))
    if not is_symbolic(*terms) and prod(terms) <= _LARGEST_WRITTEN_OUT:
        working = dtypes.FLOAT32 if sample.dtype in dtypes.HALF else sample.dtype

        def written_out(at: Indices) -> Expr:
            points = product(*[map(index.index, range(count)) for count in terms])
            values = [scalar.convert(element((*at, *point)), working) for point in points]
            return scalar.convert(reduce(partial(scalar.apply, op), values), sample.dtype)

        return k.compute(shape, written_out)
    # Where neighbouring results read neighbouring elements, the vector lanes go along the results.
    first = max(
        (axis for axis, size in enumerate(shape) if typical(size) > 1 and along_rows), default=len(shape)
    )
    last = first + len(terms)
    domain = (*shape[:first], *terms, *shape[first:])
    return reduce_elements(
        k, op, domain, range(first, last), lambda at: element((*at[:first], *at[last:], *at[first:last]))
    )


def strided_view(x: NDArray[Any], window: Window) -> NDArray[Any]:
    """Return the windows of a NumPy array that needs no padding, without copying."""
    steps = [step * unit for step, unit in zip(window.dilation + window.strides, x.strides * 2, strict=True)]
    # Passing the bytes off as a plain void dtype lets bfloat16 through `as_strided`.
    raw = x.view(f"V{x.itemsize}")
    return as_strided(raw, window.sizes + window.counts(x.shape), steps, writeable=False).view(x.dtype)


class SlidingWindows(Linear):
    """All windows of an array that needs no padding. The axes within a window come first."""

    def result_type(self, x: ShapedArray, *, window: Window) -> ShapedArray:
        window.check(self.name, x.shape)
        return x.update(window.sizes + window.counts(x.shape))

    def evaluate(self, x: NDArray[Any], *, window: Window) -> NDArray[Any]:
        return strided_view(x, window)

    def transpose(self, cotangent: Array, x: Any, *, window: Window) -> list[Array]:
        return [overlap_add_p.apply(cotangent, window=window, shape=x.aval.shape)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, window: Window
    ) -> tuple[Array, int]:
        [x], [dim] = xs, dims
        return squeeze(self.apply(x, window=window.with_axis(dim)), [dim]), len(window.sizes) + dim

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, window: Window) -> Tensor:
        rank = len(x.shape)
        return k.compute(out.shape, lambda at: x[window.positions(at[rank:], at[:rank])])


class OverlapAdd(Linear):
    """The transpose of `sliding_windows`: adds every window into its place in an array of `shape`."""

    def result_type(self, x: ShapedArray, *, window: Window, shape: Shape) -> ShapedArray:
        if x.shape != window.sizes + window.counts(shape):
            raise TypeError(f"overlap_add: {x} does not hold the windows of {shape} under {window}.")
        return x.update(shape, self.require(x.dtype, dtypes.NUMBER))

    def evaluate(self, x: NDArray[Any], *, window: Window, shape: Shape) -> NDArray[Any]:
        total = np.zeros(shape, dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype)
        for offsets in np.ndindex(window.sizes):
            axes = zip(offsets, window.dilation, x.shape[len(shape) :], window.strides, strict=True)
            places = [slice(at * gap, at * gap + count * step, step) for at, gap, count, step in axes]
            total[tuple(places)] += x[offsets]
        return total

    def transpose(self, cotangent: Array, x: Any, *, window: Window, shape: Shape) -> list[Array]:
        return [sliding_windows_p.apply(cotangent, window=window)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, window: Window, shape: Shape
    ) -> tuple[Array, int]:
        x = moveaxis(xs[0], dims[0], len(shape))
        return self.apply(reshape(x, (1, *x.shape)), window=window.with_axis(0), shape=(axis.size, *shape)), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, window: Window, shape: Shape) -> Tensor:
        rank = len(shape)
        axes = list(zip(window.sizes, window.strides, window.dilation, x.shape[rank:], strict=True))
        # Only the windows that can cover a position are visited. Without overlap that is one: a reshape.
        are_few = [at_most(count + 1, -(-size // step)) for size, step, _, count in axes]
        layers = tuple(
            size if gap > 1 else count if few else -(-size // step)
            for (size, step, gap, count), few in zip(axes, are_few)
        )

        def element(at: Indices) -> Expr:
            offsets, starts, tests = [], [], []
            for position, layer, few, (size, step, gap, count) in zip(at, at[rank:], are_few, axes):
                if gap > 1:
                    offset, start = layer, (position - layer * gap) // step
                    tests.append(((position - layer * gap) % step).equals(0))
                elif few:
                    offset, start = position - layer * step, layer
                else:
                    offset, start = position % step + layer * step, position // step - layer
                tests += [offset >= 0, offset < size, start >= 0, start < count]
                offsets.append(offset)
                starts.append(start)
            return scalar.select(scalar.all_of(*tests), x[offsets + starts], 0)

        return _combined(k, "add", shape, layers, element, True) if x.size else k.full(shape, 0, x.dtype)


class Pooling(Builtin):
    """Combines each window by the loop IR's operation `op`, which NumPy knows as `ufunc`."""

    def __init__(self, name: str, op: str, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.op, self.ufunc = op, ufunc

    def result_type(self, x: ShapedArray, **params: Any) -> ShapedArray:
        self.require(x.dtype, dtypes.NUMBER if self.op == "add" else dtypes.REAL | dtypes.BOOLEAN)
        window = Window.of_params(params)
        window.check("reduce_window", x.shape)
        return x.update(window.counts(x.shape))

    def identity(self, dtype: dtypes.DType) -> Any:
        """Return the value that padding has."""
        return 0 if self.op == "add" else dtypes.extremes(dtype)[self.op == "min"]

    def evaluate(self, x: NDArray[Any], **params: Any) -> Any:
        window = Window.of_params(params)
        if 0 in window.counts(x.shape):
            return np.empty(window.counts(x.shape), x.dtype)
        x = x.astype(dtypes.FLOAT32) if x.dtype in dtypes.HALF else x
        if any(map(any, window.padding_config)):
            x = pad_p.evaluate(
                x, np.array(self.identity(x.dtype), x.dtype), padding_config=window.padding_config
            )
        view = strided_view(x, window.without_padding())
        if prod(window.sizes) <= _MOST_SLICES:
            return reduce(self.ufunc, (view[offsets] for offsets in np.ndindex(window.sizes)))
        wide = dtypes.FLOAT64 if x.dtype in dtypes.FLOATING and self.op == "add" else x.dtype
        return self.ufunc.reduce(view, tuple(range(x.ndim)), wide)

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], **params: Any
    ) -> tuple[Array, int]:
        return self.apply(xs[0], **Window.of_params(params).with_axis(dims[0]).params()), dims[0]

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, **params: Any) -> Tensor:
        window, fill = Window.of_params(params), scalar.identity(self.op, x.dtype)
        x = padded_tensor(k, x, fill, window.padding_config, window.padded_shape(x.shape))
        row = max((axis for axis, size in enumerate(x.shape) if typical(size) > 1), default=None)
        along_rows = row is not None and window.strides[row] == 1 and typical(out.shape[row]) > 1

        def element(at: Indices) -> Expr:
            return x[window.positions(at[: out.ndim], at[out.ndim :])]

        return _combined(k, self.op, out.shape, window.sizes, element, along_rows)


class SumPooling(Linear, Pooling):
    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array | None]:
        window = Window.of_params(params)
        if not cotangent.size:
            return [full(x.aval, 0)]
        spread = overlap_add_p.apply(
            broadcast_to(cotangent, window.sizes + cotangent.shape),
            window=window.without_padding(),
            shape=window.padded_shape(x.aval.shape),
        )
        return pad_p.transpose(spread, x, None, padding_config=window.padding_config)[:1]


class ExtremePooling(Pooling):
    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        """Each window takes the tangent of the first of its elements, in row-major order, that is extreme."""
        [x], window = primals, Window.of_params(params)
        if not out.size:
            return ()
        values = sliding_windows(x, self.identity(x.dtype), window)
        within, leading = tuple(range(x.ndim)), (1,) * x.ndim
        ranks = reshape(iota(dtypes.INT32, [prod(window.sizes)], 0), window.sizes + leading)
        # NaN is the extreme of any window that holds it, but equals nothing.
        attains = (values == reshape(out, leading + out.shape)) | (values != values)
        first = reduce_min_p.apply(select(attains, ranks, prod(window.sizes)), axes=within)
        chosen = ranks == reshape(first, leading + out.shape)
        return (lambda dx: reduce_sum(select(chosen, sliding_windows(dx, 0, window), 0), within),)


sliding_windows_p = builtin(SlidingWindows("sliding_windows"))
overlap_add_p = builtin(OverlapAdd("overlap_add"))
reduce_window_sum_p = builtin(SumPooling("reduce_window_sum", "add", np.add))
reduce_window_max_p = builtin(ExtremePooling("reduce_window_max", "max", np.maximum))
reduce_window_min_p = builtin(ExtremePooling("reduce_window_min", "min", np.minimum))


def sliding_windows(x: Array, fill: Array | float, window: Window) -> Array:
    """Return all windows of `x`, padded with `fill`: the axes within a window, then those that count them."""
    if 0 in (counts := window.counts(x.shape)):
        return full(x.aval.update(window.sizes + counts), 0)
    return sliding_windows_p.apply(pad(x, fill, window.padding_config), window=window.without_padding())
