"""Matrix products."""

import enum
from collections.abc import Sequence
from typing import Any, TypeAlias

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import Primitive
from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.shapes import as_axes
from pullback.primitives.dot import dot_general_p
from pullback.primitives.elementwise import convert


class Precision(enum.Enum):
    """The least precision that a product must have. Every product is computed at the highest."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        return next((cls(level) for level, names in enumerate(_NAMES) if value in names), None)

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


_NAMES = (
    (None, "default", "bfloat16", "fastest"),
    ("high", "bfloat16_3x", "tensorfloat32"),
    ("highest", "float32"),
)

PrecisionLike: TypeAlias = str | Precision | tuple[str, str] | tuple[Precision, Precision] | None
_AxisPair: TypeAlias = tuple[Sequence[int], Sequence[int]]
DotDimensionNumbers: TypeAlias = tuple[_AxisPair, _AxisPair]


def product_params(name: str, precision: PrecisionLike, preferred_element_type: Any) -> dict[str, Any]:
    """Check the two options that products and convolutions share, and return them as an equation's params."""
    pair: tuple[Precision, Precision] | None = None
    if precision is not None:
        try:
            left, right = precision if isinstance(precision, tuple | list) else (precision, precision)
            pair = Precision(left), Precision(right)
        except ValueError:
            raise ValueError(
                f"{name}: the precision {precision!r} is not supported. Pass None, a lax.Precision, "
                "'default', 'high', 'highest', or a pair of these."
            ) from None
    dtype: DType | None = None
    if preferred_element_type is not None:
        dtype = dtypes.requested_dtype(preferred_element_type, name)
    return {"precision": pair, "preferred_element_type": dtype}


def multiplied(primitive: Primitive, x: Array, y: Array, **params: Any) -> Array:
    """Apply a product. The primitive would truncate fractional operands for an integer result."""
    dtype = params["preferred_element_type"]
    if dtype is None or dtype in dtypes.INEXACT or dtypes.INEXACT.isdisjoint((x.dtype, y.dtype)):
        return primitive.apply(x, y, **params)
    return convert(primitive.apply(x, y, **params | {"preferred_element_type": None}), dtype)


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return the sum of products over paired axes.

    `dimension_numbers` is `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`. The result has the
    batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    (left, right), (left_batch, right_batch) = dimension_numbers
    return multiplied(
        dot_general_p,
        as_array(lhs),
        as_array(rhs),
        dimension_numbers=((as_axes(left), as_axes(right)), (as_axes(left_batch), as_axes(right_batch))),
        **product_params("dot_general", precision, preferred_element_type),
    )


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Return the product of two vectors or matrices, or with `dimension_numbers` that of `dot_general`."""
    x, y = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if not {x.ndim, y.ndim} <= {1, 2} or x.shape[-1] != y.shape[0]:
            raise ValueError(
                f"lax.dot: {x.aval} and {y.aval} are not vectors or matrices with the same inner size. "
                "Give dimension_numbers, or use jnp.matmul."
            )
        dimension_numbers = ((x.ndim - 1,), (0,)), ((), ())
    return dot_general(x, y, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """Return the products of two stacks of matrices, which have the same leading axes."""
    x, y = as_array(lhs), as_array(rhs)
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError(
            f"batch_matmul: {x.aval} and {y.aval} must have the same rank, at least 2. Use jnp.matmul, which "
            "broadcasts."
        )
    batch = range(x.ndim - 2)
    return dot_general(x, y, (((x.ndim - 1,), (y.ndim - 2,)), (batch, batch)), precision)
