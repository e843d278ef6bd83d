"""What pullback's own primitives share."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import Primitive
from pullback.core.tracing import ambient
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.core.zeros import Zero

BatchDims = Sequence[int | None]
# For each operand, the linear map from its tangent to the result's, or None where that is zero.
Partials = Sequence[Callable[[Array], Array] | None]

_KINDS = (
    ("boolean", dtypes.BOOLEAN),
    ("signed integer", dtypes.SIGNED),
    ("unsigned integer", dtypes.UNSIGNED),
    ("floating-point", dtypes.FLOATING),
    ("complex", dtypes.COMPLEX),
)


class Builtin(Primitive):
    """A primitive with one result, whose JVP is the sum of its `partials`."""

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        """Return the derivative with respect to each operand. Operands left out at the end have none."""
        return ()

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out = self.bind(*primals, **params)
        total = None
        if out.aval.dtype in dtypes.INEXACT:
            before, ambient.in_derivative = ambient.in_derivative, True
            try:
                for partial, tangent in zip(self.partials(out, *primals, **params), tangents, strict=False):
                    if partial is not None and type(tangent) is not Zero:
                        total = partial(tangent) if total is None else total + partial(tangent)
            finally:
                ambient.in_derivative = before
        return out, Zero(out.aval.to_tangent_aval()) if total is None else total

    def require(self, dtype: DType, accepted: Collection[DType]) -> DType:
        """Return `dtype`, which must be among `accepted`."""
        if dtype not in accepted:
            kinds = " or ".join(name for name, members in _KINDS if not members.isdisjoint(accepted))
            raise TypeError(
                f"{self.name} does not accept dtype {dtype}. Convert the operand to a {kinds} dtype."
            )
        return dtype

    def common_dtype(self, *avals: ShapedArray) -> DType:
        """Return the dtype that all of `avals` must have."""
        if any(aval.dtype is not avals[0].dtype for aval in avals):
            raise TypeError(
                f"lax.{self.name} requires arguments to have the same dtypes, got "
                f"{', '.join(str(aval.dtype) for aval in avals)}. "
                "Convert one, or use jax.numpy, which promotes."
            )
        return avals[0].dtype


class Linear(Builtin):
    """A primitive that is linear in its first operand and does not depend smoothly on any other."""

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        return (lambda tangent: self.bind(tangent, *primals[1:], **params),)


def derived_type(shape: Shape, dtype: DType, operands: Sequence[ShapedArray]) -> ShapedArray:
    """Return the type that is weak if all operands are."""
    return array_type(shape, dtype, all(aval.weak_type for aval in operands))


def inserted(values: Sequence[Any], position: int, value: Any) -> tuple[Any, ...]:
    """Return `values` with one more at `position`."""
    return (*values[:position], value, *values[position:])


def without(values: Sequence[Any], positions: Collection[int]) -> tuple[Any, ...]:
    """Return `values` less those at `positions`."""
    return tuple([value for position, value in enumerate(values) if position not in positions])


def shifted(axes: Sequence[int], batch_dim: int) -> tuple[int, ...]:
    """Return where `axes` lie once a batch axis stands at `batch_dim`."""
    return tuple([axis + (axis >= batch_dim) for axis in axes])


def check_axes(name: str, axes: Sequence[int], aval: ShapedArray) -> None:
    """Raise unless `axes` are distinct axes of `aval`."""
    if len(set(axes)) != len(axes) or not all(0 <= axis < aval.ndim for axis in axes):
        raise ValueError(
            f"{name}: {tuple(axes)} are not distinct axes of {aval}. Count from 0 to {aval.ndim - 1}."
        )
