"""Elementwise functions that can also reduce, accumulate and update in the manner of NumPy's ufuncs."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from pullback.core import dtypes
from pullback.core.tracebacks import hide_frames
from pullback.core.types import ShapeDtypeStruct
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic, bitwise, elementary, reductions, shapes
from pullback.numpy.arguments import Axes, as_axes, as_axis, reject_out
from pullback.numpy.bitwise import as_truth
from pullback.numpy.conversion import asarray, cast
from pullback.numpy.cumulative import running
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.numpy.reductions import as_mask, kept_shape, total_dtype
from pullback.numpy.vectorization import vectorize
from pullback.primitives import reductions as primitives
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.slicing import concatenate, pad
from pullback.primitives.structure import Reduction, broadcast_to, iota, moveaxis, reshape, transpose
from pullback.transforms.control_flow import fori_loop, scan
from pullback.transforms.jit import eval_shape

__all__ = [
    "add", "bitwise_and", "bitwise_or", "bitwise_xor", "frompyfunc", "logaddexp", "logaddexp2", "logical_and",
    "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative", "subtract", "ufunc",
]  # fmt: skip

# (array, axes, mask or None) -> the reduction, without an initial value. The axes may be empty.
_Reducer = Callable[[Array, tuple[int, ...], Any], Array]


class ufunc:  # noqa: N801 (NumPy's name)
    """An elementwise function with NumPy's ufunc methods. Those without a primitive are loops."""

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Callable[..., Any] | None = None,
        _operand: Callable[[str, Any], Array] = as_operand,
        _reducer: _Reducer | None = None,
        _cumulative: primitives.Cumulative | None = None,
        _update: str | None = None,
    ) -> None:
        self.__name__: str = name or getattr(func, "__name__", "ufunc")
        self.__doc__ = func.__doc__
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity
        self._func, self._call = func, call or vectorize(func)
        self._operand = _operand
        self._reducer = _reducer
        self._cumulative = _cumulative
        self._update = _update

    def __call__(self, *args: Any, out: None = None, where: None = None) -> Any:
        try:
            if out is not None or where is not None:
                raise NotImplementedError(
                    f"{self.__name__}: `out` and `where` are not supported, as arrays are immutable. "
                    "Use the result, and choose among elements with jnp.where."
                )
            return self._call(*args)
        except Exception as error:
            hide_frames(error)
            raise

    def __repr__(self) -> str:
        return f"<jnp.ufunc {self.__name__!r}>"

    def __reduce__(self) -> Any:
        if globals().get(self.__name__) is self:
            return self.__name__
        return partial(frompyfunc, identity=self.identity), (self._func, self.nin, self.nout)

    def _binary(self, method: str, out: None = None) -> str:
        """Return the full name of a method that only functions of two operands with one result have."""
        name = f"{self.__name__}.{method}"
        reject_out(name, out)
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{name} is only supported for binary ufuncs that return a single value.")
        return name

    def _prepared(self, name: str, a: Any, dtype: Any, widen: bool = False) -> Array:
        x = self._operand(name, a)
        if dtype is not None:
            return cast(name, x, dtypes.requested_dtype(dtype, name))
        if self._update in ("add", "multiply") and (widen or x.dtype is dtypes.BOOL):
            return convert(x, total_dtype(x.dtype))
        if self._call is not self._func:
            return convert(x, eval_shape(self._func, *[ShapeDtypeStruct((), x.dtype)] * 2).dtype)
        return convert(x, x.dtype)

    def _step(self, total: Array, x: Array) -> Array:
        return convert(self._call(total, x), total.dtype)

    def reduce(
        self,
        a: ArrayLike,
        axis: Axes = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Combine the elements along some axes, from first to last."""
        name = self._binary("reduce", out)
        x = self._prepared(name, a, dtype, widen=True)
        axes, mask = as_axes(name, axis, x.ndim), None if where is None else as_mask(name, where, x.shape)
        needs_start = mask is not None or any(x.shape[at] == 0 for at in axes)
        if initial is None and needs_start and (initial := self.identity) is None:
            raise ValueError(
                f"{name} has no identity, so with a mask or with no elements it needs `initial`."
            )
        start = (
            None if initial is None else broadcast_to(cast(name, initial, x.dtype), without(x.shape, axes))
        )
        if self._reducer is None:
            result = self._folded(x, axes, mask, start)
        else:
            result = self._reducer(x, axes, mask)
            result = convert(result if start is None else self._call(start, result), x.dtype)
        return reshape(result, kept_shape(x.shape, axes)) if keepdims else result

    def _folded(self, x: Array, axes: tuple[int, ...], mask: Array | None, start: Array | None) -> Any:
        def layers(y: Array) -> Array:
            moved = transpose(y, (*axes, *without(range(y.ndim), axes)))
            return reshape(moved, (shapes.size(y, axes), *moved.shape[len(axes) :]))

        def step(total: Array, layer: tuple[Array, Array | None]) -> tuple[Array, None]:
            combined = self._step(total, layer[0])
            return combined if layer[1] is None else select(layer[1], combined, total), None

        x = layers(x)
        start, x = (x[0], x[1:]) if start is None else (start, x)
        return scan(step, start, (x, None if mask is None else layers(mask)))[0]

    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Return what `reduce` has reached after each element along an axis."""
        name = self._binary("accumulate", out)
        x = self._prepared(name, a, dtype)
        if axis is None or isinstance(axis, tuple):
            raise ValueError(f"{name} does not allow multiple axes. Name one.")
        axis = as_axis(name, axis, x.ndim)
        if self._cumulative is not None:
            return running(name, self._cumulative, x, axis, x.dtype)
        if x.shape[axis] == 0:
            return x
        x = moveaxis(x, axis, 0)
        _, totals = scan(lambda total, layer: (self._step(total, layer),) * 2, x[0], x[1:])
        return moveaxis(concatenate([x[:1], totals], 0), 0, axis)

    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: Any = None, out: None = None
    ) -> Array:
        """Reduce the stretches from each index to the next. Where indices do not rise, take one element."""
        name = self._binary("reduceat", out)
        x, starts = self._prepared(name, a, dtype), asarray(indices)
        if x.ndim == 0 or starts.ndim != 1 or starts.dtype not in dtypes.INTEGER:
            raise ValueError(
                f"{name} needs an array and a vector of integers, got {x.aval} and {starts.aval}."
            )
        axis = as_axis(name, axis, x.ndim)
        x, starts = moveaxis(x, axis, 0), convert(starts, dtypes.default_int())
        starts = starts.clip(0, x.shape[0])
        lengths = reshape(pad(starts, x.shape[0], [(-1, 1, 0)]) - starts, starts.shape + (1,) * (x.ndim - 1))

        def step(offset: Array, totals: Array) -> Array:
            return select(offset < lengths, self._step(totals, x[starts + offset]), totals)

        return moveaxis(fori_loop(1, reductions.max(lengths, initial=1), step, x[starts]), 0, axis)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Any:
        """Apply the function to every pair of an element of `A` and one of `B`."""
        name = self._binary("outer")
        x, y = as_operand(name, A), as_operand(name, B, 1)
        return self._call(reshape(x, x.shape + (1,) * y.ndim), reshape(y, (1,) * x.ndim + y.shape))

    def at(self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True) -> Any:
        """Return `a` with the function applied at `indices`, as often as each occurs."""
        name = f"{self.__name__}.at"
        if inplace:
            raise NotImplementedError(f"{name}: arrays are immutable. Pass inplace=False and use the result.")
        if self.nin != 1 + (b is not None):
            raise ValueError(f"{name}: the function takes {self.nin} operands, so `b` must match that.")
        x = as_operand(name, a)
        index = asarray(indices) if isinstance(indices, list) else indices
        if self._update is not None and x.dtype is not dtypes.BOOL:
            return getattr(x.at[index], self._update)(b)
        positions = reshape(iota(dtypes.default_int(), (x.size,), 0), x.shape)[index]
        others = (
            [] if b is None else [shapes.ravel(shapes.stretched(name, as_operand(name, b), positions.shape))]
        )

        def step(flat: Array, update: list[Array]) -> tuple[Array, None]:
            position, *operands = update
            return flat.at[position].set(convert(self._call(flat[position], *operands), flat.dtype)), None

        flat = convert(shapes.ravel(x), x.dtype)
        return reshape(scan(step, flat, [shapes.ravel(positions), *others])[0], x.shape)


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """Make a ufunc of a function of `nin` scalars that returns `nout`."""
    return ufunc(func, nin, nout, identity=identity)


def _total(function: Callable[..., Array]) -> _Reducer:
    return lambda x, axes, mask: function(x, axes, x.dtype, where=mask)


def _by_primitive(primitive: Reduction, identity: Callable[[Any], Any]) -> _Reducer:
    return lambda x, axes, mask: reductions.reduce_axes(
        "reduce", primitive, x, axes, False, mask, identity(x.dtype)
    )


def _all_ones(dtype: Any) -> Any:
    return -1 if dtype in dtypes.SIGNED else dtypes.extremes(dtype)[1]


def _log_of_sum(exp: Callable[[Array], Array], log: Callable[[Array], Array]) -> _Reducer:
    def reducer(x: Array, axes: tuple[int, ...], mask: Any) -> Array:
        x = x if mask is None else select(mask, x, -inf)
        top = stop_gradient_p.apply(reductions.max(x.real, axes, keepdims=True, initial=-inf))
        top = convert(select(abs(top) < inf, top, 0), x.dtype)
        return log(reductions.sum(exp(x - top), axes)) + reshape(top, without(x.shape, axes))

    return reducer


def _ufunc(
    function: Callable[..., Any], identity: Any = None, reducer: _Reducer | None = None, **rest: Any
) -> ufunc:
    return ufunc(function, 2, 1, identity=identity, call=function, _reducer=reducer, **rest)


_AND = _by_primitive(primitives.reduce_and_p, _all_ones)
_OR = _by_primitive(primitives.reduce_or_p, lambda _: 0)
_XOR = _by_primitive(primitives.reduce_xor_p, lambda _: 0)
_MAX = _by_primitive(primitives.reduce_max_p, lambda dtype: dtypes.extremes(dtype)[0])
_MIN = _by_primitive(primitives.reduce_min_p, lambda dtype: dtypes.extremes(dtype)[1])

add = _ufunc(arithmetic.add, 0, _total(reductions.sum), _cumulative=primitives.cumsum_p, _update="add")
multiply = _ufunc(
    arithmetic.multiply, 1, _total(reductions.prod), _cumulative=primitives.cumprod_p, _update="multiply"
)
subtract = _ufunc(arithmetic.subtract, _update="subtract")
maximum = _ufunc(arithmetic.maximum, None, _MAX, _cumulative=primitives.cummax_p, _update="max")
minimum = _ufunc(arithmetic.minimum, None, _MIN, _cumulative=primitives.cummin_p, _update="min")
bitwise_and = _ufunc(bitwise.bitwise_and, -1, _AND)
bitwise_or = _ufunc(bitwise.bitwise_or, 0, _OR)
bitwise_xor = _ufunc(bitwise.bitwise_xor, 0, _XOR)
logical_and = _ufunc(bitwise.logical_and, True, _AND, _operand=as_truth, _cumulative=primitives.cummin_p)
logical_or = _ufunc(bitwise.logical_or, False, _OR, _operand=as_truth, _cumulative=primitives.cummax_p)
logical_xor = _ufunc(bitwise.logical_xor, False, _XOR, _operand=as_truth)
logaddexp = _ufunc(
    elementary.logaddexp, -inf, _log_of_sum(elementary.exp, elementary.log), _operand=as_inexact
)
logaddexp2 = _ufunc(
    elementary.logaddexp2, -inf, _log_of_sum(elementary.exp2, elementary.log2), _operand=as_inexact
)
negative = ufunc(arithmetic.negative, 1, 1, call=arithmetic.negative)
