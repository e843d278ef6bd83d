"""The family of primitives that work on each element alone, and those of them that move values unchanged."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import BatchAxis, Primitive, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import Zero, is_undefined_primal
from pullback.primitives.base import BatchDims, Builtin, Linear, Partials, derived_type
from pullback.primitives.structure import (
    broadcast_in_dim,
    broadcast_to,
    full,
    instantiate_zeros,
    moveaxis,
    unbroadcast,
)


class Elementwise(Builtin):
    """Operands are scalars or have one rank, and axes of size 1 are broadcast."""

    accepted: frozenset[DType] = dtypes.ANY

    def result_dtype(self, *avals: ShapedArray, **params: Any) -> DType:
        """Check the operands' dtypes and return the result's."""
        return self.require(self.common_dtype(*avals), self.accepted)

    def element(self, *xs: Expr, **params: Any) -> Expr:
        """Return the loop IR for one element. By default it is the operation with this primitive's name."""
        return scalar.apply(self.name, *xs)

    def result_shape(self, avals: Sequence[ShapedArray]) -> Shape:
        shapes = [aval.shape for aval in avals if aval.shape]
        if len(set(shapes)) <= 1:
            return shapes[0] if shapes else ()
        sizes = [set(column) - {1} for column in zip(*shapes, strict=False)]
        if len(set(map(len, shapes))) > 1 or any(len(choices) > 1 for choices in sizes):
            raise TypeError(
                f"{self.name} got incompatible shapes for broadcasting: {', '.join(map(str, shapes))}. "
                "Along each axis the sizes must be equal or 1."
            )
        return tuple(choices.pop() if choices else 1 for choices in sizes)

    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        return derived_type(self.result_shape(avals), self.result_dtype(*avals, **params), avals)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out, tangent = super().jvp(primals, tangents, **params)
        return out, tangent if tangent.aval.shape == out.aval.shape else broadcast_to(tangent, out.shape)

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> tuple[Any, Any]:
        return batch_elementwise(self, xs, dims, params)

    def lower(self, k: Builder, out: ShapedArray, *xs: Tensor, **params: Any) -> Tensor:
        return k.compute(out.shape, lambda at: self.element(*[x[at] for x in xs], **params))


def batch_elementwise(
    primitive: Primitive, xs: Sequence[Array], dims: BatchDims, params: dict[str, Any]
) -> tuple[Any, Any]:
    """Batch a primitive that broadcasts its operands as an `Elementwise` does."""
    placements = {(x.ndim, dim) for x, dim in zip(xs, dims, strict=True) if x.ndim}
    if len(placements) == 1:
        dim = placements.pop()[1]
    else:
        rank = max(x.ndim + (dim is None) for x, dim in zip(xs, dims, strict=True))
        xs, dim = [_aligned(x, dim, rank) for x, dim in zip(xs, dims, strict=True)], 0
    out = primitive.bind(*xs, **params)
    return out, [dim] * len(out) if primitive.multiple_results else dim


def _aligned(x: Array, dim: int | None, rank: int) -> Array:
    if dim is None:
        return broadcast_in_dim(x, (1, *x.shape), range(1, rank)) if x.ndim else x
    if x.ndim < rank:
        return broadcast_in_dim(x, (*x.shape, *[1] * (rank - 1)), (0,))
    return moveaxis(x, dim, 0)


class Function(Elementwise):
    """An elementwise primitive that is defined by one row of a table.

    Each of `derivatives` takes an operand's tangent, the result and all the operands.
    """

    def __init__(
        self,
        name: str,
        accepted: frozenset[DType],
        evaluate: Callable[..., Any] | None,
        *derivatives: Callable[..., Array] | None,
        element: Callable[..., Expr] | None = None,
        dtype: Callable[[DType], DType] = lambda dtype: dtype,
    ) -> None:
        super().__init__(name)
        self.accepted, self.evaluate, self._derivatives, self._dtype = accepted, evaluate, derivatives, dtype
        if element is not None:
            vars(self)["element"] = element
        builtin(self)

    def result_dtype(self, *avals: ShapedArray, **params: Any) -> DType:
        return self._dtype(super().result_dtype(*avals))

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        def bound(derivative: Callable[..., Array]) -> Callable[[Array], Array]:
            return lambda tangent: derivative(tangent, out, *primals)

        return [derivative and bound(derivative) for derivative in self._derivatives]


class ConvertElementType(Elementwise):
    def result_type(self, x: ShapedArray, *, new_dtype: DType, weak_type: bool) -> ShapedArray:  # type: ignore[override]
        if x.dtype is not new_dtype and not {x.dtype, new_dtype} <= dtypes.ANY:
            raise TypeError(f"Cannot convert {x} to {new_dtype}. For random keys, use jax.random.key_data.")
        return x.update(dtype=new_dtype, weak_type=weak_type)

    def evaluate(self, x: NDArray[Any], *, new_dtype: DType, weak_type: bool) -> NDArray[Any]:
        if x.dtype.kind == "c" and new_dtype in dtypes.REAL:
            x = x.real
        if new_dtype in dtypes.INTEGER and x.dtype in dtypes.FLOATING:
            least, greatest = dtypes.extremes(new_dtype)
            if x.size and least <= float(x.min()) and float(x.max()) < greatest:
                return x.astype(new_dtype)
            x = x.astype(np.float64)
            inside = np.where((x > least) & (x < greatest), x, 0).astype(new_dtype)
            return np.where(x >= greatest, new_dtype.type(greatest), np.where(x <= least, least, inside))
        return x.astype(dtypes.storage_dtype(new_dtype), copy=False)

    def element(self, x: Expr, *, new_dtype: DType, weak_type: bool) -> Expr:  # type: ignore[override]
        return scalar.convert(x, dtypes.storage_dtype(new_dtype))

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        return (lambda tangent: self.apply(tangent, **params),) if primals[0].dtype in dtypes.INEXACT else ()

    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [convert(cotangent, x.aval.dtype, x.aval.weak_type)]


class BitcastConvertType(Builtin):
    """Reads the bits as another dtype. A narrower one adds a last axis, and a wider one consumes it."""

    def result_type(self, x: ShapedArray, *, new_dtype: DType) -> ShapedArray:
        for dtype in (x.dtype, new_dtype):
            self.require(dtypes.storage_dtype(dtype), dtypes.REAL)
        old, new = x.dtype.itemsize, new_dtype.itemsize
        if new > old and x.shape[-1:] != (new // old,):
            raise ValueError(
                f"bitcast_convert_type: to become {new_dtype}, {x} needs a last axis of {new // old}."
            )
        shape = x.shape if old == new else (*x.shape, old // new) if new < old else x.shape[:-1]
        return x.update(shape, new_dtype, False)

    def evaluate(self, x: NDArray[Any], *, new_dtype: DType) -> NDArray[Any]:
        if new_dtype.itemsize < x.itemsize:
            x = x[..., None]
        viewed = np.asarray(x, order="C").view(dtypes.storage_dtype(new_dtype))
        return viewed[..., 0] if new_dtype.itemsize > x.itemsize else viewed

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], **params: Any
    ) -> tuple[Array, int]:
        return self.apply(moveaxis(xs[0], dims[0], 0), **params), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, new_dtype: DType) -> Tensor:
        dtype = dtypes.storage_dtype(new_dtype)
        old, new = dtypes.unsigned_dtype(x.dtype), dtypes.unsigned_dtype(dtype)

        def bits(at: Sequence[Expr]) -> Expr:
            if new.itemsize < old.itemsize:
                shift = scalar.convert(at[-1] * (8 * new.itemsize), old)
                return scalar.convert(scalar.bitcast(x[at[:-1]], old) >> shift, new)
            if new is old:
                return scalar.bitcast(x[at], old)
            total = constant(0, new)
            for piece in range(x.shape[-1]):
                total |= scalar.convert(scalar.bitcast(x[[*at, piece]], old), new) << 8 * old.itemsize * piece
            return total

        return k.compute(out.shape, lambda at: scalar.bitcast(bits(at), dtype))


class SelectN(Elementwise):
    """Takes each element from the case that `which` numbers, or from the nearest if there is none such."""

    def result_type(self, which: ShapedArray, *cases: ShapedArray) -> ShapedArray:  # type: ignore[override]
        self.require(which.dtype, dtypes.INTEGER | dtypes.BOOLEAN)
        aval = derived_type(self.result_shape([which, *cases]), self.common_dtype(*cases), [which, *cases])
        return aval.update(weak_type=all(case.weak_type for case in cases))

    def evaluate(self, which: NDArray[Any], *cases: NDArray[Any]) -> Any:
        if which.dtype.kind == "b" and len(cases) == 2:
            return np.where(which, cases[1], cases[0])
        return np.select([which >= number for number in reversed(range(len(cases)))], cases[::-1], cases[0])

    def element(self, which: Expr, *cases: Expr) -> Expr:  # type: ignore[override]
        chosen = cases[0]
        for number, case in enumerate(cases[1:], 1):
            chosen = scalar.select(which if which.dtype is dtypes.BOOL else which >= number, case, chosen)
        return chosen

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out = self.apply(*primals)
        if all(type(tangent) is Zero for tangent in tangents[1:]):
            return out, Zero.from_primal_value(out)
        cases = [Zero(t.aval.update(())) if type(t) is Zero else t for t in tangents[1:]]
        return out, broadcast_to(self.apply(primals[0], *map(instantiate_zeros, cases)), out.shape)

    def transpose(self, cotangent: Array, which: Array, *cases: Any) -> list[Array | None]:
        zero = full(cotangent.aval.update(()), 0)

        def share(number: int, case: Any) -> Array:
            chosen = self.apply(which, *(cotangent if at == number else zero for at in range(len(cases))))
            return unbroadcast(chosen, case.aval.shape)

        return [None, *(share(*pair) if is_undefined_primal(pair[1]) else None for pair in enumerate(cases))]


class Identity(Elementwise):
    def result_type(self, x: ShapedArray, **params: Any) -> ShapedArray:  # type: ignore[override]
        return x

    def evaluate(self, x: NDArray[Any], **params: Any) -> NDArray[Any]:
        return x

    def element(self, *xs: Expr, **params: Any) -> Expr:
        return xs[0]


class LinearIdentity(Identity, Linear):
    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [cotangent]


convert_element_type_p = builtin(ConvertElementType("convert_element_type"))
bitcast_convert_type_p = builtin(BitcastConvertType("bitcast_convert_type"))
select_n_p = builtin(SelectN("select_n"))
stop_gradient_p = builtin(Identity("stop_gradient"))
copy_p = builtin(LinearIdentity("copy"))


def convert(x: Array, dtype: DType, weak_type: bool = False) -> Array:
    """Return `x` with exactly this dtype and weakness."""
    if x.aval.dtype is dtype and x.aval.weak_type == weak_type:
        return x
    return convert_element_type_p.apply(x, new_dtype=dtype, weak_type=weak_type)


def bitcast(x: Array, dtype: DType) -> Array:
    """Return the bits of `x` as `dtype`. Random keys count as 64-bit words."""
    return bitcast_convert_type_p.apply(x, new_dtype=dtype)


def select(condition: Array, if_true: Array | float, if_false: Array | float) -> Array:
    """Return elements of one case or the other. One of the cases may be a Python number."""
    if not isinstance(if_true, Array):
        assert isinstance(if_false, Array)
        if_true = full(if_false.aval.update(()), if_true)
    elif not isinstance(if_false, Array):
        if_false = full(if_true.aval.update(()), if_false)
    return select_n_p.apply(condition, if_false, if_true)
