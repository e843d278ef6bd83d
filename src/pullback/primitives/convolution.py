"""The general convolution: a contraction over sliding windows."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder, Indices
from pullback.compiler.contraction import contract
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import is_undefined_primal
from pullback.primitives.base import BatchDims, Builtin, Partials, derived_type, without
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import pad_p
from pullback.primitives.structure import full, inverse_permutation, moveaxis, reshape, rev
from pullback.primitives.windows import Window, dilated, padded_tensor, strided_view

# An eager convolution copies at most this many elements of its windows at once. A 3 x 3 convolution of
# 32 x 28 x 28 x 16 floats took 3.4 ms with 2 ** 16, 2.6 with 2 ** 18 and 3.5 with 2 ** 22.
_LARGEST_PATCH_MATRIX = 1 << 18


class ConvDimensionNumbers(NamedTuple):
    """The axes of each array, by role.

    The input and the result list batch, feature and spatial axes. The kernel lists output feature, input
    feature and spatial axes.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def by_role(values: Sequence[Any], spec: Sequence[int]) -> tuple[Any, ...]:
    """Return one value for each axis in the order of `spec`."""
    return tuple([values[axis] for axis in spec])


def by_axis(values: Sequence[Any], spec: Sequence[int]) -> tuple[Any, ...]:
    """Undo `by_role`."""
    return by_role(values, inverse_permutation(spec))


def _swapped(spec: Sequence[int]) -> Shape:
    return (spec[1], spec[0], *spec[2:])


def _window(kernel_shape: Shape, params: dict[str, Any]) -> Window:
    sizes = by_role(kernel_shape, params["dimension_numbers"].rhs_spec[2:])
    return Window(
        sizes, *[params[name] for name in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")]
    )


def _fold(x: Array, source: int, axis: int, groups: int = 1) -> Array:
    """Merge the axis `source` into `axis` of the others, just inside that axis's `groups`."""
    x = moveaxis(x, source, axis)
    before, (count, size), after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    if groups != 1:
        x = moveaxis(reshape(x, (*before, count, groups, size // groups, *after)), axis, axis + 1)
    return reshape(x, (*before, count * size, *after))


def _unfold(x: Array, axis: int, count: int, groups: int = 1) -> Array:
    """Undo `_fold`, leaving the axis of `count` elements at `axis`."""
    before, size, after = x.shape[:axis], x.shape[axis] // count, x.shape[axis + 1 :]
    if groups != 1:
        x = moveaxis(reshape(x, (*before, groups, count, size // groups, *after)), axis + 1, axis)
    return reshape(x, (*before, count, size, *after))


def _multiply_patches(patches: NDArray[Any], matrices: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill `out` (group, *positions, output) from (group, *positions, *terms) and (group, term, output)."""
    groups, *positions, _ = out.shape
    if patches.size <= _LARGEST_PATCH_MATRIX or prod(positions) == 1:
        out[...] = (patches.reshape(groups, prod(positions), -1) @ matrices).reshape(out.shape)
        return
    axis = next(axis for axis, size in enumerate(positions, 1) if size > 1)
    halves = zip(np.array_split(patches, 2, axis), np.array_split(out, 2, axis), strict=True)
    for some_patches, some_out in halves:
        _multiply_patches(some_patches, matrices, some_out)


class Convolution(Builtin):
    """Correlates an input with a kernel, without flipping it.

    The output features fall into groups. With `feature_group_count`, each group sees its own share of the
    input features; with `batch_group_count`, its own share of the batch.
    """

    def result_type(self, x: ShapedArray, kernel: ShapedArray, **params: Any) -> ShapedArray:
        numbers = params["dimension_numbers"]
        self.require(x.dtype, dtypes.ANY)
        batch, features, *space = by_role(x.shape, numbers.lhs_spec)
        outputs, inputs = by_role(kernel.shape, numbers.rhs_spec[:2])
        feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
        if 1 not in (feature_groups, batch_groups) or at_most(feature_groups * batch_groups, 0):
            raise ValueError(
                f"conv_general_dilated: feature_group_count is {feature_groups} and batch_group_count is "
                f"{batch_groups}. Both must be positive, and at most one may exceed 1."
            )
        if features != inputs * feature_groups:
            raise ValueError(
                f"conv_general_dilated: the input {x} has {features} features, but the kernel {kernel} takes "
                f"{inputs} in each of {feature_groups} feature groups. Check dimension_numbers, which is "
                f"{numbers}, and feature_group_count."
            )
        if outputs % (feature_groups * batch_groups) or batch % batch_groups:
            raise ValueError(
                f"conv_general_dilated: {outputs} output features and a batch of {batch} do not divide into "
                f"{feature_groups} feature groups and {batch_groups} batch groups. Choose counts that do."
            )
        window = _window(kernel.shape, params)
        window.check(self.name, tuple(space))
        shape = by_axis((batch // batch_groups, outputs, *window.counts(tuple(space))), numbers.out_spec)
        dtype = params["preferred_element_type"]
        return derived_type(shape, self.common_dtype(x, kernel) if dtype is None else dtype, [x, kernel])

    def evaluate(self, x: NDArray[Any], kernel: NDArray[Any], **params: Any) -> NDArray[Any]:
        lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
        window, batch_groups = _window(kernel.shape, params), params["batch_group_count"]
        groups, rank = batch_groups * params["feature_group_count"], x.ndim - 2
        dtype = x.dtype if params["preferred_element_type"] is None else params["preferred_element_type"]
        working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
        # Features go last, so that copying the windows moves whole rows.
        x = x.astype(working, copy=False).transpose(lhs_spec[0], *lhs_spec[2:], lhs_spec[1])
        kernel = kernel.astype(working, copy=False).transpose(*rhs_spec[2:], rhs_spec[1], rhs_spec[0])
        batch, space, (inputs, outputs) = x.shape[0] // batch_groups, x.shape[1:-1], kernel.shape[rank:]
        out = np.zeros((batch, *window.counts(space), outputs), working)
        if out.size and x.size and kernel.size:
            if batch_groups != 1:
                x = x.reshape(groups, batch, *space, inputs)
            else:
                x = np.moveaxis(x.reshape(batch, *space, groups, inputs), -2, 0)
            whole = window.with_axis(rank).with_axis(0).with_axis(0)
            x = pad_p.evaluate(x, np.zeros((), working), padding_config=whole.padding_config)
            view = strided_view(np.ascontiguousarray(x), whole.without_padding())
            patches = np.moveaxis(view, range(x.ndim), range(x.ndim - 1, 2 * x.ndim - 1))
            matrices = np.ascontiguousarray(kernel.reshape(-1, groups, outputs // groups).swapaxes(0, 1))
            _multiply_patches(patches, matrices, np.moveaxis(out.reshape(*out.shape[:-1], groups, -1), -2, 0))
        return out.transpose(by_axis((0, rank + 1, *range(1, rank + 1)), out_spec))

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        x, kernel = primals
        return lambda dx: self.apply(dx, kernel, **params), lambda dkernel: self.apply(x, dkernel, **params)

    def transpose(self, cotangent: Array, x: Any, kernel: Any, **params: Any) -> list[Array | None]:
        aval = x.aval if is_undefined_primal(x) else kernel.aval
        if 0 in (cotangent.size, x.aval.size, kernel.aval.size):
            result = full(aval, 0)
        else:
            rule = self._input_cotangent if is_undefined_primal(x) else self._kernel_cotangent
            result = rule(cotangent, x, kernel, params)
            result = convert(result, aval.dtype, result.weak_type)
        return [result, None] if is_undefined_primal(x) else [None, result]

    def _input_cotangent(self, cotangent: Array, x: Any, kernel: Array, params: dict[str, Any]) -> Array:
        """Spread the cotangent by the strides, and slide the mirrored kernel over it."""
        lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
        window, batch_groups = _window(kernel.shape, params), params["batch_group_count"]
        groups = params["feature_group_count"] * batch_groups
        padding = []
        for at, (low, _) in enumerate(window.padding):
            length = dilated(x.aval.shape[lhs_spec[2 + at]], window.base_dilation[at])
            covered = dilated(cotangent.shape[out_spec[2 + at]], window.strides[at])
            padding.append((window.spans[at] - 1 - low, low + length - covered))
        if groups != 1:
            kernel = _fold(_unfold(kernel, rhs_spec[0], groups), rhs_spec[0], rhs_spec[1])
        changes = {
            "window_strides": window.base_dilation,
            "padding": tuple(padding),
            "lhs_dilation": window.strides,
            "dimension_numbers": ConvDimensionNumbers(out_spec, _swapped(rhs_spec), lhs_spec),
            "feature_group_count": groups,
            "batch_group_count": 1,
        }
        result = self.apply(cotangent, rev(kernel, rhs_spec[2:]), **params | changes)
        if batch_groups != 1:
            result = _fold(_unfold(result, lhs_spec[1], groups), lhs_spec[1], lhs_spec[0])
        return result

    def _kernel_cotangent(self, cotangent: Array, x: Array, kernel: Any, params: dict[str, Any]) -> Array:
        """Slide the cotangent over the input, with batch and features in each other's roles."""
        lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
        window, padding = _window(kernel.aval.shape, params), []
        for at, (low, _) in enumerate(window.padding):
            length = dilated(x.shape[lhs_spec[2 + at]], window.base_dilation[at])
            covered = dilated(cotangent.shape[out_spec[2 + at]], window.strides[at])
            padding.append((low, covered + window.spans[at] - 1 - low - length))
        changes = {
            "window_strides": window.dilation,
            "padding": tuple(padding),
            "rhs_dilation": window.strides,
            "dimension_numbers": ConvDimensionNumbers(*map(_swapped, (lhs_spec, out_spec, rhs_spec))),
            "feature_group_count": params["batch_group_count"],
            "batch_group_count": params["feature_group_count"],
        }
        return self.apply(x, cotangent, **params | changes)

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any
    ) -> tuple[Array, int]:
        (x, kernel), (x_dim, kernel_dim) = xs, dims
        lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
        batch_groups = params["batch_group_count"]
        if axis.size == 0:
            one = [y.aval.update(without(y.shape, [] if dim is None else [dim])) for y, dim in zip(xs, dims)]
            aval = self.result_type(*one, **params)
            return full(aval.update((0, *aval.shape)), 0), 0
        if x_dim is not None and kernel_dim is not None:
            # Each mapped pair becomes a set of groups of its own.
            role, count = (0, "batch_group_count") if batch_groups != 1 else (1, "feature_group_count")
            x, kernel = _fold(x, x_dim, lhs_spec[role]), _fold(kernel, kernel_dim, rhs_spec[0])
            dim, groups, params = out_spec[1], 1, params | {count: params[count] * axis.size}
        elif x_dim is not None:
            x, dim, groups = _fold(x, x_dim, lhs_spec[0], batch_groups), out_spec[0], 1
        else:
            assert kernel_dim is not None
            dim, groups = out_spec[1], batch_groups * params["feature_group_count"]
            kernel = _fold(kernel, kernel_dim, rhs_spec[0], groups)
        return _unfold(self.apply(x, kernel, **params), dim, axis.size, groups), dim

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, kernel: Tensor, **params: Any) -> Tensor:
        if not x.size or not kernel.size:
            return k.full(out.shape, 0, out.dtype)
        lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
        window = _window(kernel.shape, params)
        sizes = by_role(x.shape, lhs_spec)
        padding = by_axis([(0, 0, 0), (0, 0, 0), *window.padding_config], lhs_spec)
        padded_shape = by_axis(sizes[:2] + window.padded_shape(sizes[2:]), lhs_spec)
        x = padded_tensor(k, x, constant(0, x.dtype), padding, padded_shape)

        batch_groups, feature_axis = params["batch_group_count"], out_spec[1]
        groups = batch_groups * params["feature_group_count"]
        batch = out.shape[out_spec[0]]
        outputs = out.shape[feature_axis] // groups
        inputs = kernel.shape[rhs_spec[1]]
        # The group is an axis of its own, just before the output features, so that every index is affine.
        shape = (*out.shape[:feature_axis], groups, outputs, *out.shape[feature_axis + 1 :])

        def input_element(at: Indices) -> Expr:
            group, offsets, feature = at[feature_axis], at[len(shape) : -1], at[-1]
            example, _, *starts = by_role(without(at, [feature_axis]), out_spec)
            if batch_groups != 1:
                example += group * batch
            else:
                feature += group * inputs
            return x[by_axis([example, feature, *window.positions(tuple(starts), offsets)], lhs_spec)]

        def kernel_element(at: Indices) -> Expr:
            output = at[feature_axis] * outputs + at[feature_axis + 1]
            return kernel[by_axis([output, at[-1], *at[len(shape) : -1]], rhs_spec)]

        total = contract(k, shape, (*window.sizes, inputs), input_element, kernel_element, out.dtype)
        return k.reshape(total, out.shape)


conv_general_dilated_p = builtin(Convolution("conv_general_dilated"))
