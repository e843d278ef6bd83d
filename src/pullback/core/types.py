"""Abstract values: what is known of an array while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from pullback.core import dtypes
from pullback.core.dimensions import Dimension
from pullback.core.dtypes import DType
from pullback.core.errors import JAXTypeError
from pullback.core.meshes import NO_AXES
from pullback.core.shardings import NamedSharding, PartitionSpec

# An entry may also be a `Dimension`, which has an integer's arithmetic.
Shape: TypeAlias = tuple[int, ...]

_NO_AXES: frozenset[Hashable] = frozenset()
_SHORT_NAMES = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


class ManualAxisType(NamedTuple):
    """How a value inside a `shard_map` differs between devices."""

    varying: frozenset[Hashable] = _NO_AXES


class AbstractValue:
    """The base class of types."""

    __slots__ = ()


class ShapedArray(AbstractValue):
    """An array's shape, dtype and weakness, and the mesh axes over which it varies.

    Equal types are one object, so guards and cache keys compare them by identity.
    """

    __slots__ = ("__weakref__", "dtype", "ndim", "shape", "size", "varying", "weak_type")
    shape: Shape
    dtype: DType
    weak_type: bool
    varying: frozenset[Hashable]
    ndim: int
    size: int

    def __new__(
        cls,
        shape: Iterable[int],
        dtype: Any,
        weak_type: bool = False,
        *,
        sharding: object = None,  # Placement is no part of a type.
        varying: frozenset[Hashable] = _NO_AXES,
    ) -> ShapedArray:
        return array_type(as_shape(shape), dtypes.as_dtype(dtype), bool(weak_type), varying)

    def update(
        self,
        shape: Iterable[int] | None = None,
        dtype: DType | None = None,
        weak_type: bool | None = None,
        *,
        sharding: object = None,
    ) -> ShapedArray:
        """Return this type with the given parts replaced."""
        return array_type(
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else dtypes.as_dtype(dtype),
            self.weak_type if weak_type is None else weak_type,
            self.varying,
        )

    def varying_over(self, axes: frozenset[Hashable]) -> ShapedArray:
        """Return this type with another set of mesh axes."""
        return self if axes == self.varying else array_type(self.shape, self.dtype, self.weak_type, axes)

    @property
    def manual_axis_type(self) -> ManualAxisType:
        """The mesh axes over which the value varies, in the form that JAX gives them."""
        return ManualAxisType(self.varying)

    mat = manual_axis_type

    @property
    def sharding(self) -> NamedSharding:
        """What the type says of placement, which is nothing: no axis is split."""
        return NamedSharding(NO_AXES, PartitionSpec(*[None] * self.ndim))

    def strip_weak_type(self) -> ShapedArray:
        """Return the strongly typed form."""
        return self.update(weak_type=False) if self.weak_type else self

    def to_tangent_aval(self) -> ShapedArray:
        """Return the type of this type's tangents."""
        return self if self.dtype in dtypes.INEXACT else self.update(dtype=dtypes.float0)

    def matches(self, other: ShapedArray) -> bool:
        """Tell whether two types have one shape and one dtype."""
        return self is other or (self.shape == other.shape and self.dtype == other.dtype)

    def str_short(self, short_dtypes: bool = False) -> str:
        """Return the type as `float32[3,4]`, or as `f32[3,4]`."""
        name = "float0" if self.dtype == dtypes.float0 else self.dtype.name
        for long, short in _SHORT_NAMES if short_dtypes else ():
            name = name.replace(long, short)
        axes = ",".join(sorted(map(str, self.varying)))
        axes = axes and f"{{V:{axes if len(self.varying) == 1 else f'({axes})'}}}"
        return f"{name}[{','.join(map(str, self.shape))}]{axes}"

    def __str__(self) -> str:
        return self.str_short()

    def __repr__(self) -> str:
        return f"ShapedArray({self}{', weak_type=True' * self.weak_type})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: a scalar has no axes. Use x.size or jnp.atleast_1d(x).")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return array_type, (self.shape, self.dtype, self.weak_type, self.varying)


_live_types: WeakValueDictionary[tuple[Any, ...], ShapedArray] = WeakValueDictionary()


@lru_cache(maxsize=8192)
def array_type(
    shape: Shape, dtype: DType, weak_type: bool = False, varying: frozenset[Hashable] = _NO_AXES
) -> ShapedArray:
    """Return the one `ShapedArray` with these parts, which must already be a tuple and a dtype."""
    aval = object.__new__(ShapedArray)
    aval.shape, aval.dtype, aval.varying = as_shape(shape), dtypes.as_dtype(dtype), varying
    aval.weak_type = bool(weak_type) and dtype in dtypes.NUMBER
    aval.ndim, aval.size = len(shape), prod(aval.shape)
    return _live_types.setdefault((aval.shape, dtype, aval.weak_type, varying), aval)


def as_shape(shape: Any) -> Shape:
    """Return a size or a sequence of sizes as a tuple of Python integers and symbolic dimensions."""
    sizes: Any = shape if isinstance(shape, Iterable) and getattr(shape, "ndim", 1) != 0 else (shape,)
    try:
        return tuple([size if type(size) in (int, Dimension) else operator.index(size) for size in sizes])
    except TypeError as error:
        remedy = (
            "Under jit, compute sizes with Python or NumPy, or make the argument static with static_argnums."
            if isinstance(error, JAXTypeError)
            else "Give one tuple of integers, and divide sizes with // rather than /."
        )
        raise TypeError(
            f"Shapes must be 1D sequences of concrete values of integer type, got {shape}.\n{remedy}"
        ) from error


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that arrays of these shapes broadcast to."""
    rank = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    sizes = [set(column) - {1} for column in columns]
    if any(len(choices) > 1 for choices in sizes):
        raise ValueError(
            f"Incompatible shapes for broadcasting: shapes={list(shapes)}. "
            "Counting from the last axis, sizes must be equal or 1; "
            "add an axis with x[:, None] if one is missing."
        )
    return tuple(choices.pop() if choices else 1 for choices in sizes)


def canonical_axis(axis: Any, ndim: int) -> int:
    """Return `axis` counted from the front."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of bounds for array of dimension {ndim}")
    return int(axis % ndim)


class ShapeDtypeStruct:
    """A shape and a dtype that stand in for an array."""

    __slots__ = ("dtype", "shape", "sharding", "weak_type")

    def __init__(self, shape: Any, dtype: Any, *, sharding: object = None, weak_type: bool = False) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct: dtype must be specified.")
        self.shape: Shape = tuple(shape)
        self.dtype: DType = dtypes.as_dtype(dtype)
        self.sharding, self.weak_type = sharding, weak_type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        """Return a copy with the given attributes replaced."""
        return ShapeDtypeStruct(**{name: getattr(self, name) for name in self.__slots__} | changes)

    __len__ = ShapedArray.__len__

    def _identity(self) -> tuple[object, ...]:
        return self.shape, self.dtype, self.sharding, self.weak_type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        weak = ", weak_type=True" * self.weak_type
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype.name}{weak})"
