"""Arrays: the concrete ones, and what they share with tracers."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes
from pullback.core.devices import Device, job
from pullback.core.dimensions import Dimension, is_symbolic
from pullback.core.dtypes import DType
from pullback.core.shardings import Shard, Sharding, SingleDeviceSharding
from pullback.core.types import Shape, ShapedArray, ShapeDtypeStruct, array_type


class Value:
    """An array or a tracer. `pullback.numpy` adds the operators and methods."""

    __slots__ = ("__weakref__", "aval")
    __array_priority__ = 100
    is_on_gpu = False
    __hash__ = None  # type: ignore[assignment]
    aval: ShapedArray

    if TYPE_CHECKING:
        shape: Shape
        dtype: DType
        ndim: int
        size: int
        weak_type: bool

        def _operator(self, other: Any) -> Array: ...
        def __getattr__(self, name: str) -> Any: ...
        def __iter__(self) -> Iterator[Array]: ...
        def __neg__(self) -> Array: ...

        __abs__ = __invert__ = __pos__ = __neg__
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _operator
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __matmul__ = __rmatmul__ = _operator
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __getitem__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = _operator
        __eq__ = __ne__ = _operator  # type: ignore[assignment]
    else:
        shape, dtype, ndim, size, weak_type = (
            property(operator.attrgetter(f"aval.{name}"))
            for name in ("shape", "dtype", "ndim", "size", "weak_type")
        )

    def __len__(self) -> int:
        return operator.index(self.aval.__len__())

    def concrete(self, use: str) -> NDArray[Any]:
        """Return the contents, which Python needs for `use`: "bool", "index", "array" or a description."""
        raise NotImplementedError

    def _scalar(self, use: str) -> Any:
        if self.shape or self.dtype is dtypes.KEY:
            raise TypeError(
                f"Only scalar arrays can be converted to Python scalars; got {self.aval}. "
                "Select one element first, or call .item() on an array of size 1."
            )
        return self.concrete(use).item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.size} elements is ambiguous. Use a.any() or a.all()."
            )
        return bool(self.concrete("bool"))

    def __int__(self) -> int:
        return int(self._scalar("int()"))

    def __float__(self) -> float:
        return float(self._scalar("float()"))

    def __complex__(self) -> complex:
        return complex(self._scalar("complex()"))

    def __index__(self) -> int:
        if self.shape or self.dtype not in dtypes.INTEGER:
            raise TypeError(
                f"Only integer scalar arrays can be converted to a scalar index, not {self.aval}."
            )
        return int(self.concrete("index"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.dtype is dtypes.KEY:
            raise TypeError(
                "An array of random keys has no NumPy form. Call jax.random.key_data on it first."
            )
        # NumPy lets the holder of a read-only view make it writeable only if the owner is writeable.
        contents = self.concrete("array")
        contents.flags.writeable = False
        return np.array(contents.view(), dtype, copy=copy)

    def devices(self) -> set[Device]:
        """Return the devices that hold the contents."""
        self.concrete("devices()")
        return {job.device}

    def __copy__(self) -> Value:
        return self

    def __deepcopy__(self, memo: object) -> Value:
        return self


class _IncludesTracers(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Value)


class Array(Value, metaclass=_IncludesTracers):
    """An immutable array. Tracers count as instances, so test `type(x) is Array` for a concrete one."""

    # Native code reads `aval` and `_contents`. Nothing writes to `_contents`, which may be a view.
    # `_sharding` is set only on an array that was placed explicitly.
    __slots__ = ("_contents", "_sharding")
    _sharding: Sharding

    def __init__(self, aval: ShapedArray, contents: NDArray[Any]) -> None:
        self.aval = aval
        self._contents = contents

    def concrete(self, use: str) -> NDArray[Any]:
        return self._contents

    def block_until_ready(self) -> Array:
        """Return the array; it is always ready."""
        return self

    @property
    def sharding(self) -> Sharding:
        return self._sharding if self.committed else SingleDeviceSharding(job.device)

    @property
    def committed(self) -> bool:
        return hasattr(self, "_sharding")

    @property
    def is_fully_addressable(self) -> bool:
        return self.sharding.is_fully_addressable

    @property
    def is_fully_replicated(self) -> bool:
        return self.sharding.is_fully_replicated

    def devices(self) -> set[Device]:
        return self.sharding.device_set

    @property
    def device(self) -> Device | Sharding:
        return self.devices().pop() if self.sharding.num_devices == 1 else self.sharding

    def with_sharding(self, sharding: Sharding) -> Array:
        """Return the array with this sharding. Where that spans processes, it keeps only this one's part."""
        sharding.shard_shape(self.shape)
        if sharding.spans_processes:
            return SpanningArray(self.aval, sharding, self._part(sharding.index_of(job.device, self.shape)))
        placed = Array(self.aval, self._contents)
        placed._sharding = sharding
        return placed

    def _part(self, index: tuple[slice, ...]) -> Array:
        contents = self._contents[index] if index else self._contents
        return Array(self.aval.update(contents.shape), contents)

    @property
    def global_shards(self) -> list[Shard]:
        shards, seen, own = [], Counter[str](), self.sharding.addressable_devices
        for device, index in self.sharding.devices_indices_map(self.shape).items():
            data = self._part(index).with_sharding(SingleDeviceSharding(device)) if device in own else None
            shards.append(Shard(device, index, seen[str(index)], data))
            seen[str(index)] += 1
        return shards

    @property
    def addressable_shards(self) -> list[Shard]:
        return [shard for shard in self.global_shards if shard.data is not None]

    def addressable_data(self, index: int) -> Array:
        """Return the part that this process's device with this number holds."""
        return self.addressable_shards[index].data  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_array, (self.aval, self._contents)

    def __repr__(self) -> str:
        if self.dtype is dtypes.KEY:
            words = np.ascontiguousarray(self._contents).view(np.uint32).reshape(*self.shape, 2)
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
        suffix = f"dtype={self.dtype.name}{', weak_type=True' * self.weak_type})"
        if self.size == 0:
            return f"Array([], shape={self.shape}, {suffix}"
        text = "Array(" + np.array2string(self._contents, prefix="Array(", suffix=",", separator=", ") + ","
        fits = len(text) - text.rfind("\n") + len(suffix) <= np.get_printoptions()["linewidth"]
        return text + (" " if fits else "\n      ") + suffix

    def __str__(self) -> str:
        return repr(self) if self.dtype is dtypes.KEY else str(self._contents)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        return format(self._contents if self.shape else self._contents.item(), spec)


class SpanningArray(Array):
    """An array that is split among processes. This one holds only `part`."""

    __slots__ = ("part",)
    _trace = None

    def __init__(self, aval: ShapedArray, sharding: Sharding, part: Array) -> None:
        self.aval, self._sharding, self.part = aval, sharding, part

    @property
    def _contents(self) -> NDArray[Any]:  # type: ignore[override]
        raise self.escape_error()

    def escape_error(self) -> Exception:
        """Return the error for needing the whole array."""
        return spanning_error("This operation", self.aval, self._sharding)

    def with_sharding(self, sharding: Sharding) -> Array:
        if not sharding.is_equivalent_to(self._sharding, self.ndim):
            raise spanning_error(f"A move to {sharding}", self.aval, self._sharding)
        return SpanningArray(self.aval, sharding, self.part)

    def _part(self, index: tuple[slice, ...]) -> Array:
        return self.part

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype.name})"

    __str__ = __repr__


def spanning_error(what: str, aval: ShapedArray, sharding: Sharding) -> Exception:
    """Return the error for using an array as a whole although it is split among processes."""
    return RuntimeError(
        f"{what} needs the whole of an array of the type {aval}, but that spans processes, with {sharding}. "
        "Compute on it inside jax.shard_map, read this process's part from .addressable_shards, or fetch it "
        "with multihost_utils.process_allgather(x, tiled=True)."
    )


ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex


def restore_array(aval: ShapedArray, contents: NDArray[Any]) -> Array:
    """Rebuild a pickled array."""
    return Array(aval, np.array(contents))


def constant(value: Any, dtype: DType, weak_type: bool = False) -> Array:
    """Return a concrete array of exactly `dtype` that holds a copy of `value`."""
    contents = np.array(value, dtypes.storage_dtype(dtype), order="C")
    return Array(array_type(contents.shape, dtype, weak_type), contents)


def is_array_like(value: object) -> bool:
    """Tell whether `as_array` accepts `value`."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.newbyteorder("=") in dtypes.ANY or value.dtype == dtypes.float0
    return isinstance(value, Value | int | float | complex) or hasattr(value, "__jax_array__")


def typeof(x: Any) -> ShapedArray:
    """Return the type of an array, a scalar or a `ShapeDtypeStruct`."""
    if isinstance(x, Value):
        return x.aval
    if (dtype := dtypes.PYTHON_SCALARS.get(int if type(x) is Dimension else type(x))) is not None:
        return array_type((), dtypes.narrow(dtype), True)
    if isinstance(x, ShapeDtypeStruct):
        return ShapedArray(x.shape, dtypes.narrow(x.dtype), x.weak_type)
    if not is_array_like(x):
        kind = f"dtype {x.dtype}" if isinstance(x, np.ndarray) else f"type {type(x).__name__}"
        raise TypeError(
            f"Argument {x!r} of {kind} is not a valid JAX type. Pass an array or a scalar of a numeric dtype."
        )
    if hasattr(x, "__jax_array__"):
        return typeof(x.__jax_array__())
    x = np.asarray(x)
    return array_type(x.shape, dtypes.narrow(x.dtype.newbyteorder("=")))


def as_array(x: Any) -> Array:
    """Return an array or tracer unchanged, and a copy of a NumPy array or a scalar as an array."""
    if isinstance(x, Value):
        return x  # type: ignore[return-value]
    if hasattr(x, "__jax_array__"):
        return as_array(x.__jax_array__())
    aval = typeof(x)
    if isinstance(x, ShapeDtypeStruct):
        raise TypeError(f"{x} has no contents to compute with. Pass an array, or use eval_shape.")
    if aval.dtype == dtypes.float0:
        return zeros(aval)
    if type(x) is float and abs(x) < 1e38:  # The common case, which cannot overflow, spares `errstate`.
        return Array(aval, np.array(x, aval.dtype))
    try:
        with np.errstate(over="ignore"):
            contents = np.array(x, aval.dtype, order="C")
    except OverflowError as error:
        error.add_note('Write it as a float, or call jax.config.update("jax_enable_x64", True) for int64.')
        raise
    if (
        aval.dtype in dtypes.INTEGER
        and getattr(x, "itemsize", 0) > contents.itemsize
        and (lost := contents != x).any()
    ):
        raise OverflowError(
            f"The {x.dtype} value {np.asarray(x)[lost].flat[0]} does not fit in {aval.dtype}, which 64-bit "
            'integers become by default. Call jax.config.update("jax_enable_x64", True), '
            "or convert with astype if it may wrap around."
        )
    return Array(aval, contents)


def zeros(aval: ShapedArray) -> Array:
    """Return concrete zeros of a type, which take no space until native code reads them."""
    return Array(aval, np.broadcast_to(np.zeros((), dtypes.storage_dtype(aval.dtype)), aval.shape))


def to_user(x: Any) -> Any:
    """Return a result as users get it: values of dtype `float0` are NumPy arrays."""
    return (
        np.zeros(x.shape, dtypes.float0) if x.aval.dtype is dtypes.float0 and not is_symbolic(*x.shape) else x
    )
