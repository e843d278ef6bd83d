"""Arrays in a GPU's memory, and their exchange with other libraries by DLPack."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cuda.driver import Buffer, driver
from pullback.core import dtypes
from pullback.core.devices import GPU
from pullback.core.shardings import Sharding, SingleDeviceSharding
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array

DLPACK_CUDA, _DLPACK_CPU = 2, 1
_ON_GPU = SingleDeviceSharding(GPU)


class DeviceArray(Array):
    """An array that a GPU holds, or is still computing. Reading its contents waits, and keeps a copy."""

    __slots__ = ("_fetched", "buffer")
    is_on_gpu, _trace = True, None

    def __init__(self, aval: ShapedArray, buffer: Buffer | None = None) -> None:
        self.aval, self._sharding, self._fetched = aval, _ON_GPU, list[NDArray[Any]]()
        self.buffer = buffer or Buffer(aval.size * dtypes.storage_dtype(aval.dtype).itemsize)

    @property
    def _contents(self) -> NDArray[Any]:  # type: ignore[override]
        if not self._fetched:
            self.buffer.read(contents := np.empty(self.shape, dtypes.storage_dtype(self.dtype)))
            self._fetched.append(contents)
        return self._fetched[0]

    def block_until_ready(self) -> Array:
        driver().synchronize()
        return self

    def is_ready(self) -> bool:
        """Tell, without waiting, whether all that has been launched has run."""
        return not driver().api.cuStreamQuery(driver().stream)[0]

    def with_sharding(self, sharding: Sharding) -> Array:
        return self if sharding == _ON_GPU else super().with_sharding(sharding)

    def _part(self, index: tuple[slice, ...]) -> Array:
        return self

    def platform(self) -> str:
        """Return the kind of device that holds the array."""
        return GPU.platform

    def unsafe_buffer_pointer(self) -> int:
        """Return the address of the first element."""
        return self.buffer.address

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(
        self, *, stream: Any = None, dl_device: Any = None, copy: bool | None = None, **options: Any
    ) -> Any:
        """Export a copy, as the consumer may write to it, or the memory itself if `copy` is False."""
        if dl_device is not None and dl_device[0] == _DLPACK_CPU:
            return self._contents.copy().__dlpack__(**options)
        shared = self if copy is False else DeviceArray(self.aval)
        if shared is not self:
            shared.buffer.take(self.buffer.address)
        driver().synchronize()  # So the consumer's stream need not wait for ours.
        # NumPy builds the capsule, and never reads the elements of this array.
        fields = {"shape": self.shape, "typestr": self.dtype.str, "data": (shared.buffer.address or 1, False)}
        view = np.asarray(SimpleNamespace(__array_interface__=fields | {"version": 3}, owner=shared))
        return _with_device(view.__dlpack__(), DLPACK_CUDA)


def _with_device(capsule: Any, kind: int) -> Any:
    """Set the kind of device in an unversioned capsule. That follows the address of the elements."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = kind
    return capsule


def upload(x: Array) -> DeviceArray:
    """Return the array on the GPU."""
    if type(x) is DeviceArray:
        return x
    placed = DeviceArray(x.aval)
    placed.buffer.write(np.asarray(x._contents, order="C"))
    return placed


def from_dlpack(external: Any) -> Array:
    """Return a copy of another library's array on the GPU."""
    if (number := external.__dlpack_device__()[1]) != 0:
        raise NotImplementedError(
            f"from_dlpack: the array is on GPU {number}, but only GPU 0 is used. Move it there."
        )
    capsule = _with_device(external.__dlpack__(stream=int(driver().stream)), _DLPACK_CPU)
    view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    if not view.flags.c_contiguous or dtypes.narrow(dtypes.as_dtype(view.dtype)) != view.dtype:
        raise ValueError(
            f"from_dlpack: an array on a GPU must be contiguous, and 64-bit only with jax_enable_x64, but "
            f"this one has the dtype {view.dtype} and the strides {view.strides}. Convert it first."
        )
    result = DeviceArray(array_type(view.shape, dtypes.as_dtype(view.dtype)))
    result.buffer.take(view.ctypes.data)
    return result
