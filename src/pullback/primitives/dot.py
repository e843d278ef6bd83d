"""The general product of two arrays."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

from numpy.typing import NDArray

from pullback.compiler.builder import Builder, Indices
from pullback.compiler.contraction import contract
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import is_undefined_primal
from pullback.primitives.base import BatchDims, Builtin, Partials, derived_type, shifted, without
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import inverse_permutation, transpose

# ((left contracting, right contracting), (left batch, right batch))
DimensionNumbers = tuple[tuple[Shape, Shape], tuple[Shape, Shape]]


@lru_cache(maxsize=1024)
def _roles(numbers: DimensionNumbers, side: int, ndim: int) -> tuple[Shape, Shape, Shape]:
    """Return one operand's batch, free and contracting axes."""
    contracting, batch = numbers[0][side], numbers[1][side]
    return batch, without(range(ndim), contracting + batch), contracting


def _sizes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([shape[axis] for axis in axes])


def as_matrices(
    x: NDArray[Any], y: NDArray[Any], numbers: DimensionNumbers
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the operands as matrices, or stacks of them, that multiply to the product."""
    x_batch, x_free, x_summed = _roles(numbers, 0, x.ndim)
    y_batch, y_free, y_summed = _roles(numbers, 1, y.ndim)
    left, right = x.transpose(x_batch + x_free + x_summed), y.transpose(y_batch + y_summed + y_free)
    if len(x_free) == len(x_summed) == len(y_free) == 1:
        return left, right
    batch, terms = _sizes(x.shape, x_batch), prod(_sizes(x.shape, x_summed))
    return left.reshape(*batch, prod(_sizes(x.shape, x_free)), terms), right.reshape(
        *batch, terms, prod(_sizes(y.shape, y_free))
    )


class DotGeneral(Builtin):
    """The result has the batch axes, then the left operand's free axes, then the right's.

    `precision` is kept for interpreters that read it; every product is computed at full precision.
    """

    def result_type(
        self,
        x: ShapedArray,
        y: ShapedArray,
        *,
        dimension_numbers: DimensionNumbers,
        precision: Any,
        preferred_element_type: DType | None,
    ) -> ShapedArray:
        for side, aval in enumerate((x, y)):
            self.require(aval.dtype, dtypes.ANY)
            named = dimension_numbers[0][side] + dimension_numbers[1][side]
            if len(set(named)) != len(named) or not all(0 <= axis < aval.ndim for axis in named):
                raise TypeError(
                    f"dot_general: {named} are not distinct axes of {aval}. Check dimension_numbers."
                )
        for role, (left, right) in zip(("contracting", "batch"), dimension_numbers, strict=True):
            if _sizes(x.shape, left) != _sizes(y.shape, right):
                raise TypeError(
                    f"dot_general requires {role} dimensions to have the same shape, got "
                    f"{_sizes(x.shape, left)} and {_sizes(y.shape, right)}, from {x} and {y}. "
                    "Transpose or reshape an operand."
                )
        batch, free, _ = _roles(dimension_numbers, 0, x.ndim)
        shape = _sizes(x.shape, batch + free) + _sizes(y.shape, _roles(dimension_numbers, 1, y.ndim)[1])
        dtype = preferred_element_type
        if dtype is None:
            dtype = dtypes.join((x.dtype, x.weak_type), (y.dtype, y.weak_type))[0]
        return derived_type(shape, dtype, [x, y])

    def evaluate(
        self, x: NDArray[Any], y: NDArray[Any], *, dimension_numbers: DimensionNumbers, **params: Any
    ) -> Any:
        dtype = params["preferred_element_type"]
        is_plain = x.ndim <= 2 and y.ndim <= 2 and dimension_numbers == (((x.ndim - 1,), (0,)), ((), ()))
        if is_plain and x.dtype is y.dtype is dtype and dtype not in dtypes.HALF:
            return x @ y
        if dtype is None:
            dtype = dtypes.join((x.dtype, False), (y.dtype, False))[0]
        working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
        left, right = as_matrices(
            x.astype(working, copy=False), y.astype(working, copy=False), dimension_numbers
        )
        batch, rows, _ = _roles(dimension_numbers, 0, x.ndim)
        columns = _roles(dimension_numbers, 1, y.ndim)[1]
        return (left @ right).reshape(_sizes(x.shape, batch + rows) + _sizes(y.shape, columns))

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        x, y = primals
        return lambda dx: self.apply(dx, y, **params), lambda dy: self.apply(x, dy, **params)

    def transpose(
        self, cotangent: Array, *operands: Any, dimension_numbers: DimensionNumbers, **params: Any
    ) -> Any:
        side = 0 if is_undefined_primal(operands[0]) else 1
        aval, other = operands[side].aval, operands[1 - side]
        batch, free, summed = _roles(dimension_numbers, side, aval.ndim)
        other_batch, other_free, other_summed = _roles(dimension_numbers, 1 - side, other.ndim)
        first = len(batch) + (len(free) if side == 0 else 0)
        paired, leading = tuple(range(first, first + len(other_free))), tuple(range(len(batch)))
        recovered = tuple(summed[other_summed.index(axis)] for axis in sorted(other_summed))
        # Either order of the factors will do; take the one that needs no transposition, if one does.
        swapped = batch + recovered + free
        if swapped == tuple(range(aval.ndim)):
            numbers = ((other_free, paired), (other_batch, leading))
            factors = (other, cotangent)
            axes = swapped
        else:
            numbers, factors = ((paired, other_free), (leading, other_batch)), (cotangent, other)
            axes = batch + free + recovered
        result = transpose(
            self.apply(*factors, dimension_numbers=numbers, **params), inverse_permutation(axes)
        )
        result = convert(result, aval.dtype, result.weak_type)
        return [result, None] if side == 0 else [None, result]

    def batch(
        self,
        axis: BatchAxis,
        xs: Sequence[Array],
        dims: BatchDims,
        *,
        dimension_numbers: DimensionNumbers,
        **params: Any,
    ) -> tuple[Array, int]:
        summed, batch = (
            tuple(axes if dim is None else shifted(axes, dim) for axes, dim in zip(pair, dims, strict=True))
            for pair in dimension_numbers
        )
        if dims[0] is not None and dims[1] is not None:
            batch = (dims[0], *batch[0]), (dims[1], *batch[1])
            return self.apply(*xs, dimension_numbers=(summed, batch), **params), 0
        left, right = (_roles((summed, batch), side, x.ndim)[1] for side, x in enumerate(xs))
        position = left.index(dims[0]) if dims[0] is not None else len(left) + right.index(dims[1])
        return self.apply(*xs, dimension_numbers=(summed, batch), **params), len(batch[0]) + position

    def lower(
        self,
        k: Builder,
        out: ShapedArray,
        x: Tensor,
        y: Tensor,
        *,
        dimension_numbers: DimensionNumbers,
        **params: Any,
    ) -> Tensor:
        x_batch, x_free, x_summed = _roles(dimension_numbers, 0, len(x.shape))
        y_batch, y_free, y_summed = _roles(dimension_numbers, 1, len(y.shape))
        rows, columns = len(x_batch), len(x_batch) + len(x_free)

        def element(tensor: Tensor, axes: Shape, indices: Indices) -> Expr:
            return tensor[[indices[position] for position in inverse_permutation(axes)]]

        return contract(
            k,
            out.shape,
            _sizes(x.shape, x_summed),
            lambda at: element(x, x_batch + x_free + x_summed, at[:columns] + at[out.ndim :]),
            lambda at: element(y, y_batch + y_free + y_summed, at[:rows] + at[columns:]),
            out.dtype,
        )


dot_general_p = builtin(DotGeneral("dot_general"))


def dot_general(x: Array, y: Array, numbers: Any, dtype: DType | None = None, precision: Any = None) -> Array:
    """Return the product over the contracting axes in `numbers`, accumulated in `dtype` if it is given."""
    (left, right), (left_batch, right_batch) = numbers
    numbers = (tuple(left), tuple(right)), (tuple(left_batch), tuple(right_batch))
    return dot_general_p.apply(
        x, y, dimension_numbers=numbers, precision=precision, preferred_element_type=dtype
    )
