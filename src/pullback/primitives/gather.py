"""The primitive that reads windows of an array at places that another array gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.dtypes import DType
from pullback.core.primitive import BatchAxis, builtin, builtin_primitives
from pullback.core.tracing import concrete_or_error
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, as_array
from pullback.primitives.addressing import (
    FILL_OR_DROP,
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    Windows,
    addressed_type,
    batched_numbers,
    check_numbers,
    windows_of,
)
from pullback.primitives.base import BatchDims, Builtin, Partials
from pullback.primitives.structure import full, moveaxis


class ExactFloat(float):
    """A fill value that caches can compare: the two zeros differ, and NaN equals itself."""

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


def _fill(fill_value: Any, dtype: DType) -> Any:
    if fill_value is not None:
        return fill_value
    return np.nan if dtype in dtypes.INEXACT else dtypes.extremes(dtype)[dtype not in dtypes.SIGNED]


def _windows(x: Any, indices: Any, params: dict[str, Any]) -> Windows:
    return windows_of(params["dimension_numbers"], x.shape, indices.shape[:-1], params["slice_sizes"])


class Gather(Builtin):
    """A `fill_value` of None stands for NaN, the least signed integer, the greatest unsigned one, or true."""

    def result_type(self, x: ShapedArray, indices: ShapedArray, **params: Any) -> ShapedArray:
        numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
        check_numbers(self.name, numbers, x, indices)
        if (
            len(sizes) != x.ndim
            or not all(0 <= size <= limit for size, limit in zip(sizes, x.shape, strict=True))
            or any(sizes[axis] != 1 for axis in numbers.collapsed_slice_dims)
            or any(sizes[axis] != smaller(1, x.shape[axis]) for axis in numbers.operand_batching_dims)
        ):
            raise TypeError(
                f"gather: slice_sizes {sizes} do not suit the operand {x} and {numbers}. Give each axis a "
                "size between 0 and the operand's, and 1 for the collapsed and batching axes."
            )
        return addressed_type(_windows(x, indices, params).data, x, indices)

    def evaluate(self, x: NDArray[Any], indices: NDArray[Any], **params: Any) -> Any:
        windows = _windows(x, indices, params)
        if 0 in windows.data:
            return np.empty(windows.data, x.dtype)
        starts, inside = windows.evaluate_starts(indices)
        every_window = as_strided(
            x,
            (*[windows.last_start(axis) + 1 for axis in windows.placed], *windows.window),
            [x.strides[axis] for axis in windows.placed + windows.spanned],
        )
        out = every_window[(*starts, ...)]
        if params["mode"] is FILL_OR_DROP and not inside.all():
            fill = np.array(_fill(params["fill_value"], x.dtype), x.dtype)
            out = np.where(inside.reshape(inside.shape + (1,) * len(windows.window)), out, fill)
        if out.shape != windows.domain:
            out = np.broadcast_to(out, windows.domain)
        return out.transpose(windows.domain_to_data)

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        return (lambda tangent: self.apply(tangent, primals[1], **params | {"fill_value": 0}),)

    def transpose(self, cotangent: Array, x: Any, indices: Array, **params: Any) -> list[Array | None]:
        # Gather and scatter are each other's transposes, so one of them has to find the other by name.
        total = builtin_primitives["scatter-add"].apply(
            full(x.aval, 0),
            indices,
            cotangent,
            dimension_numbers=ScatterDimensionNumbers(*params["dimension_numbers"]),
            **{name: params[name] for name in ("indices_are_sorted", "unique_indices", "mode")},
        )
        return [total, None]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any
    ) -> tuple[Array, int]:
        x, indices = (x if dim is None else moveaxis(x, dim, 0) for x, dim in zip(xs, dims, strict=True))
        operand_batched, indices_batched = (dim is not None for dim in dims)
        fields = batched_numbers(params["dimension_numbers"], operand_batched, indices_batched)
        params["dimension_numbers"] = GatherDimensionNumbers(*fields)
        if operand_batched:
            size = smaller(1, axis.size) if indices_batched else axis.size
            params["slice_sizes"] = (size, *params["slice_sizes"])
        else:
            params |= {"unique_indices": False, "indices_are_sorted": False}
        return self.apply(x, indices, **params), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, indices: Tensor, **params: Any) -> Tensor:
        windows = _windows(x, indices, params)

        def element(at: Indices) -> Expr:
            place = [at[axis] for axis in windows.data_to_domain]
            position, fits = windows.lower_position(indices, place, clip=True)
            if params["mode"] is not FILL_OR_DROP:
                return x[position]
            return scalar.select(fits, x[position], constant(_fill(params["fill_value"], x.dtype), x.dtype))

        return k.compute(out.shape, element)


gather_p = builtin(Gather("gather"))


def gather(
    x: Array,
    indices: Array,
    numbers: GatherDimensionNumbers,
    sizes: Shape,
    mode: GatherScatterMode,
    fill_value: Any = None,
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
) -> Array:
    """Return the windows of `x` that start at `indices`. `fill_value` is a Python number or None."""
    return gather_p.apply(
        x,
        indices,
        dimension_numbers=numbers,
        slice_sizes=sizes,
        unique_indices=unique_indices,
        indices_are_sorted=indices_are_sorted,
        mode=mode,
        fill_value=ExactFloat(fill_value) if type(fill_value) is float else fill_value,
    )


def static_fill_value(name: str, fill_value: Any, dtype: DType) -> Any:
    """Return the `fill_value` argument of the function `name` as a Python number that `dtype` holds."""
    if fill_value is None:
        return None
    if type(fill_value) not in dtypes.PYTHON_SCALARS:
        known = concrete_or_error(as_array, fill_value, f"the fill_value of {name}")
        if known.shape:
            raise ValueError(
                f"{name}: fill_value must be a scalar, got {known.aval}. Use jnp.where for more."
            )
        fill_value = known.concrete("array")
    with np.errstate(all="ignore"):
        return np.asarray(fill_value).astype(dtypes.storage_dtype(dtype)).item()
