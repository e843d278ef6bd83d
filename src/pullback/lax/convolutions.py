"""Convolutions."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from pullback.core.types import Shape, as_shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.products import PrecisionLike, dot_general, multiplied, product_params
from pullback.lax.shapes import as_axes
from pullback.lax.windows import PaddingLike, make_window
from pullback.primitives.convolution import ConvDimensionNumbers, by_axis, by_role, conv_general_dilated_p
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import inverse_permutation, reshape, rev, transpose
from pullback.primitives.windows import Edges, Window, dilated, sliding_windows

ConvGeneralDilatedDimensionNumbers: TypeAlias = tuple[str, str, str] | ConvDimensionNumbers | None
_Layout: TypeAlias = ConvGeneralDilatedDimensionNumbers


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Shape, ...]:
    """Return the axes, by role, of layouts such as `("NHWC", "HWIO", "NHWC")`."""
    spatial = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    roles = [[*named, *spatial] for named in ("NC", "OI", "NC")]
    for layout, letters in zip(dimension_numbers, roles, strict=True):
        if sorted(layout) != sorted(set(letters)) or len(layout) != len(letters):
            raise TypeError(
                f"convolution dimension_numbers {tuple(dimension_numbers)}: {layout!r} must have each of "
                f"{', '.join(letters)} once. For images with features last, write ('NHWC', 'HWIO', 'NHWC')."
            )
    return tuple(tuple(map(layout.index, letters)) for layout, letters in zip(dimension_numbers, roles))


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: _Layout
) -> ConvDimensionNumbers:
    """Return a layout as axis numbers. None is `("NCHW", "OIHW", "NCHW")`, or its like in any rank."""
    axes = tuple(range(len(lhs_shape)))
    specs: Any = (axes,) * 3 if dimension_numbers is None else dimension_numbers
    if len(specs) == 3:
        specs = conv_general_permutations(specs) if isinstance(specs[0], str) else tuple(map(as_axes, specs))
    fits = len(specs) == 3 and all(tuple(sorted(spec)) == axes for spec in specs)
    if not fits or len(rhs_shape) != len(axes) or len(axes) < 2:
        raise TypeError(
            f"convolution: dimension_numbers {dimension_numbers} do not fit an input of shape "
            f"{tuple(lhs_shape)} and a kernel of shape {tuple(rhs_shape)}. The two must have one rank, "
            "at least 2, and each of the three layouts must name that many axes."
        )
    return ConvDimensionNumbers(*specs)


def _spatial_window(
    name: str,
    space: Shape,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
) -> Window:
    if len(strides) != len(space):
        raise ValueError(
            f"{name}: window_strides is {tuple(strides)} for {len(space)} spatial axes. Give one for each."
        )
    if isinstance(padding, str) and lhs_dilation is not None and any(gap != 1 for gap in lhs_dilation):
        raise ValueError(
            f"{name}: the padding {padding!r} is ambiguous together with lhs_dilation. Give "
            "(before, after) for each spatial axis, or use conv_transpose."
        )
    return make_window(name, space, sizes, strides, padding, lhs_dilation, rhs_dilation)


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: _Layout = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Return the correlation of the input `lhs` with the kernel `rhs` over any number of spatial axes.

    `padding` is "VALID", "SAME", "SAME_LOWER", or (before, after) for each spatial axis. The dilations put
    zeros between the elements of the input and of the kernel.
    """
    x, kernel = as_array(lhs), as_array(rhs)
    conv_general_dilated_p.common_dtype(x.aval, kernel.aval)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    space, sizes = by_role(x.shape, numbers.lhs_spec[2:]), by_role(kernel.shape, numbers.rhs_spec[2:])
    name = conv_general_dilated_p.name
    window = _spatial_window(name, space, sizes, window_strides, padding, lhs_dilation, rhs_dilation)
    return multiplied(
        conv_general_dilated_p,
        x,
        kernel,
        window_strides=window.strides,
        padding=window.padding,
        lhs_dilation=window.base_dilation,
        rhs_dilation=window.dilation,
        dimension_numbers=numbers,
        feature_group_count=operator.index(feature_group_count),
        batch_group_count=operator.index(batch_group_count),
        **product_params(name, precision, preferred_element_type),
    )


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
) -> Array:
    """Return `conv_general_dilated` in the default layout, without groups."""
    options = product_params("conv", precision, preferred_element_type)
    return conv_general_dilated(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **options)


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
) -> Array:
    """Return `conv_general_dilated` in the default layout, without groups or dilation."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def _transposed_padding(
    padding: PaddingLike, spans: Shape, strides: Sequence[int], of_forward: bool
) -> Edges:
    if not isinstance(padding, str):
        if of_forward:
            return tuple(
                (span - 1 - low, span - 1 - high) for span, (low, high) in zip(spans, padding, strict=True)
            )
        return tuple((low, high) for low, high in padding)
    if padding not in ("SAME", "VALID"):
        raise ValueError(
            f"conv_transpose: unknown padding {padding!r}. Pass 'SAME', 'VALID' or pairs of sizes."
        )
    edges = []
    for span, stride in zip(spans, strides, strict=True):
        # Undo what a forward convolution would pad an input whose size is a multiple of the stride with.
        forward = max(span - stride, 0) if padding == "SAME" else 0
        edges.append((span - 1 - forward // 2, max(span, stride) - 1 - (forward - forward // 2)))
    return tuple(edges)


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: PaddingLike,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: _Layout = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Return the convolution that enlarges its input by `strides`. By default features come last.

    With `transpose_kernel`, it is the transpose of the strided convolution by `rhs`. Pairs in `padding`
    apply to the enlarged input, or with `use_consistent_padding` are those of that strided convolution.
    """
    x, kernel = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        last = x.ndim - 1
        data = (0, last, *range(1, last))
        dimension_numbers = ConvDimensionNumbers(data, (last, last - 1, *range(last - 1)), data)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    outputs, inputs, *spatial = numbers.rhs_spec
    space, sizes = by_role(x.shape, numbers.lhs_spec[2:]), by_role(kernel.shape, spatial)
    window = make_window("conv_transpose", space, sizes, strides, "VALID", None, rhs_dilation)
    edges = _transposed_padding(padding, window.spans, window.strides, use_consistent_padding)
    if transpose_kernel:
        kernel, numbers = rev(kernel, spatial), numbers._replace(rhs_spec=(inputs, outputs, *spatial))
    options = product_params("conv_transpose", precision, preferred_element_type)
    return conv_general_dilated(
        x, kernel, (1,) * len(space), edges, strides, rhs_dilation, numbers, **options
    )


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: PaddingLike,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: _Layout = None,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
) -> Array:
    """Return the windows that a convolution would see. Each feature becomes `prod(filter_shape)` features."""
    x, name = as_array(lhs), "conv_general_dilated_patches"
    numbers = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    if (
        dtype := product_params(name, precision, preferred_element_type)["preferred_element_type"]
    ) is not None:
        x = convert(x, dtype)
    x = transpose(x, numbers.lhs_spec)
    window = _spatial_window(
        name, x.shape[2:], filter_shape, window_strides, padding, lhs_dilation, rhs_dilation
    )
    patches, rank = sliding_windows(x, 0, window.with_axis(0).with_axis(0)), x.ndim
    shape = (x.shape[0], x.shape[1] * prod(window.sizes), *patches.shape[rank + 2 :])
    patches = reshape(transpose(patches, (rank, rank + 1, *range(rank), *range(rank + 2, 2 * rank))), shape)
    return transpose(patches, inverse_permutation(numbers.out_spec))


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: PaddingLike,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: _Layout = None,
    precision: PrecisionLike = None,
) -> Array:
    """Return a convolution with a separate kernel at each position.

    The spatial axes of `rhs` are the result's, and its input features are those of the patches.
    """
    x, kernel = as_array(lhs), as_array(rhs)
    _, rhs_spec, out_spec = numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    patches = conv_general_dilated_patches(
        x, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    result = dot_general(
        patches, kernel, ((out_spec[1:2], rhs_spec[1:2]), (out_spec[2:], rhs_spec[2:])), precision
    )
    return transpose(result, inverse_permutation((*out_spec[2:], *out_spec[:2])))


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: PaddingLike,
    batch_group_count: int = 1,
) -> Shape:
    """Return the shape of a convolution's result in the default layout."""
    batch, _, *space = as_shape(lhs_shape)
    window = make_window("conv_shape_tuple", tuple(space), rhs_shape[2:], strides, pads)
    return (batch // batch_group_count, rhs_shape[0], *window.counts(tuple(space)))


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: PaddingLike,
    dimension_numbers: _Layout,
) -> Shape:
    """Return the shape of a convolution's result."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    shape = conv_shape_tuple(
        by_role(lhs_shape, lhs_spec), by_role(rhs_shape, rhs_spec), window_strides, padding
    )
    return by_axis(shape, out_spec)


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: PaddingLike,
    dimension_numbers: _Layout,
) -> Shape:
    """Return the shape of the result of `conv_transpose`."""
    numbers = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    edges = _transposed_padding(padding, by_role(rhs_shape, numbers.rhs_spec[2:]), window_strides, False)
    enlarged = by_axis(
        list(map(dilated, by_role(lhs_shape, numbers.lhs_spec), (1, 1, *window_strides))), numbers.lhs_spec
    )
    return conv_general_shape_tuple(enlarged, rhs_shape, (1,) * len(edges), edges, numbers)
