"""NVIDIA's driver: the first GPU's context, its one stream, and memory from the stream's pool."""

import ctypes
import importlib
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

from numpy.typing import NDArray

from pullback.core.errors import JaxRuntimeError

# The version whose signatures `host.py` relies on.
_API_VERSION = 12000
_OUT_OF_MEMORY, _CUBLAS_OUT_OF_MEMORY = 2, 3


class Driver:
    """Making one raises a `RuntimeError` that names the cause if there is no usable GPU."""

    def __init__(self) -> None:
        try:
            self.api: Any = importlib.import_module("cuda.bindings.driver")
        except ImportError as error:
            raise RuntimeError(
                'The backend "gpu" needs cuda-bindings. Install it with `pip install "pullback[cuda]"`.'
            ) from error
        try:
            self.call("cuInit", 0)
        except RuntimeError as error:
            raise RuntimeError(
                f'The backend "gpu" found no GPU with a working driver: {error}\n'
                "Install NVIDIA's driver, or run with JAX_PLATFORMS=cpu."
            ) from error
        device = self.call("cuDeviceGet", 0)
        self._context = self.call("cuDevicePrimaryCtxRetain", device)
        self.enter()
        self.stream = self.call("cuStreamCreate", self.api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        # By default the pool gives its free memory back at each synchronization.
        threshold = self.api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        pool = self.call("cuDeviceGetDefaultMemPool", device)
        self.call("cuMemPoolSetAttribute", pool, threshold, self.api.cuuint64_t(2**64 - 1))

    def call(self, name: str, *args: Any) -> Any:
        """Call a function of the driver, and return its first result."""
        status, *results = getattr(self.api, name)(*args)
        self.check(name, int(status))
        return results[0] if results else None

    def check(self, name: str, status: int) -> None:
        """Raise unless a function of the driver or of cuBLAS has succeeded."""
        if not status:
            return
        is_cublas = name.startswith("cublas")
        if status == (_CUBLAS_OUT_OF_MEMORY if is_cublas else _OUT_OF_MEMORY):
            raise MemoryError(
                f"The GPU is out of memory in {name}. Drop arrays that you hold, or use smaller ones."
            )
        reason = f"the status {status}" if is_cublas else self.api.CUresult(status).name
        raise JaxRuntimeError(
            f"{name} failed with {reason}. Launches are asynchronous, so an earlier one may be why."
        )

    def enter(self) -> None:
        """Make the context this thread's."""
        self.call("cuCtxSetCurrent", self._context)

    def synchronize(self) -> None:
        """Wait for all that has been launched."""
        self.enter()
        self.call("cuStreamSynchronize", self.stream)

    @cached_property
    def cublas(self) -> tuple[ctypes.CDLL, int]:
        """The library, and its handle for the stream."""
        try:
            found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        except RuntimeError as error:
            raise RuntimeError(
                f"A large matrix product on the GPU needs cuBLAS, which did not load: {error}\n"
                'Install it with `pip install "pullback[cuda]"`.'
            ) from error
        library, handle = ctypes.CDLL(found.abs_path), ctypes.c_void_p()
        self.enter()
        self.check("cublasCreate", library.cublasCreate_v2(ctypes.byref(handle)))
        self.check("cublasSetStream", library.cublasSetStream_v2(handle, ctypes.c_void_p(int(self.stream))))
        return library, handle.value or 0

    def addresses(self, names: Iterable[str]) -> dict[str, int]:
        """Return the address of each function of the driver or of cuBLAS."""
        flags = self.api.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_DEFAULT

        def address(name: str) -> Any:
            if name.startswith("cublas"):
                return ctypes.cast(getattr(self.cublas[0], name), ctypes.c_void_p).value
            return self.call("cuGetProcAddress", name.encode(), _API_VERSION, flags)

        return {name: int(address(name)) for name in names}


driver = cache(Driver)


class Buffer:
    """Memory on the GPU. It returns to the pool once all that was launched before its end has run."""

    address = 0

    def __init__(self, size: int) -> None:
        self._gpu, self.size = driver(), size
        if size:
            self._gpu.enter()
            self.address = int(self._gpu.call("cuMemAllocAsync", size, self._gpu.stream))

    def __del__(self) -> None:
        if self.address:  # A failure cannot be raised from here; the next call reports it.
            self._gpu.api.cuCtxSetCurrent(self._gpu._context)
            self._gpu.api.cuMemFreeAsync(self.address, self._gpu.stream)

    def _copy(self, name: str, *ends: int) -> None:
        if self.size:
            self._gpu.enter()
            self._gpu.call(name, *ends, self.size, self._gpu.stream)
            self._gpu.synchronize()  # The driver does not promise to be done with the other end before.

    def write(self, contents: NDArray[Any]) -> None:
        """Fill it from a contiguous array."""
        self._copy("cuMemcpyHtoDAsync", self.address, contents.ctypes.data)

    def read(self, contents: NDArray[Any]) -> None:
        """Fill a contiguous array from it."""
        self._copy("cuMemcpyDtoHAsync", contents.ctypes.data, self.address)

    def take(self, address: int) -> None:
        """Fill it from other memory on the GPU."""
        self._copy("cuMemcpyDtoDAsync", self.address, address)


class Kernels:
    """A module of PTX that the driver has compiled, with the handles of its kernels."""

    def __init__(self, ptx: str, count: int) -> None:
        self._gpu, self._module = driver(), None
        self._gpu.enter()
        self._module = self._gpu.call("cuModuleLoadData", ptx.encode() + b"\0") if count else None
        names = [f"kernel{number}".encode() for number in range(count)]
        self.handles = [int(self._gpu.call("cuModuleGetFunction", self._module, name)) for name in names]

    def __del__(self) -> None:
        if self._module is not None:
            self._gpu.api.cuCtxSetCurrent(self._gpu._context)
            self._gpu.api.cuStreamSynchronize(self._gpu.stream)
            self._gpu.api.cuModuleUnload(self._module)
