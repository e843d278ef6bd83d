"""A stand-in for NVIDIA's driver and cuBLAS, with this process's memory as the device's.

All of the back end runs on it, except LLVM's translation to PTX: an executor runs the kernels instead.
"""

import ctypes
import sys
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import gpu_emulator
import gpu_interpreter
import numpy as np
import pytest
from cuda.bindings import driver as real

import pullback
from pullback.backends.cuda import compilation, driver, emitter

FAILED, OUT_OF_MEMORY = real.CUresult.CUDA_ERROR_LAUNCH_FAILED, real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
WORD, INT = ctypes.c_uint64, ctypes.c_int32
ACCEPTED = "cuInit cuCtxSetCurrent cuMemPoolSetAttribute cuStreamQuery cuStreamSynchronize".split()
HANDLES = "cuDeviceGet cuDevicePrimaryCtxRetain cuStreamCreate cuDeviceGetDefaultMemPool".split()
# The parameters in cuda.h and cublas_api.h.
GEMM = [WORD, *[INT] * 5, WORD, WORD, INT, WORD, INT, WORD, WORD, INT]
SIGNATURES = {
    "cuLaunchKernel": [WORD, *[INT] * 7, WORD, WORD, WORD],
    "cuMemcpyHtoDAsync": [WORD] * 4,
    "cuMemcpyDtoHAsync": [WORD] * 4,
    "cuStreamSynchronize": [WORD],
    "cublasSgemm_v2": GEMM,
    "cublasDgemm_v2": GEMM,
}


def memory(address, count, dtype):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


class Double:
    """`calls` lists the names and arguments so far, and `failures` what has been raised inside one."""

    def __init__(self, executor):
        self.executor, self.capacity, self.calls, self.failures = executor, 8 << 30, [], []
        self.allocations, self.sources, self.modules, self.kernels, self.numbers = {}, {}, {}, {}, count(1)
        self.native = {
            name: ctypes.CFUNCTYPE(INT, *kinds)(lambda *args, name=name: getattr(self, name)(*args)[0])
            for name, kinds in SIGNATURES.items()
        }

    def __getattr__(self, name):
        if not name.startswith(("cu", "cublas")) or name == "cuuint64_t":
            return getattr(real, name)
        action = object.__getattribute__(self, "accept" if name in ACCEPTED + HANDLES else f"_{name}")

        def call(*args):
            self.calls.append((name, args))
            try:
                result = action(*args)
            except Exception as error:
                self.failures.append(error)
                return OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED, None
            return (0, result) if result else (0, next(self.numbers)) if name in HANDLES else (0,)

        return call

    def accept(self, *_):
        pass

    def _cuGetProcAddress(self, name, version, flags):
        return ctypes.cast(self.native[name.decode()], ctypes.c_void_p).value

    def _cuMemAllocAsync(self, size, stream):
        if size + sum(map(len, self.allocations.values())) > self.capacity:
            raise MemoryError
        litter = np.ones(size, np.uint8)
        self.allocations[litter.ctypes.data] = litter
        return litter.ctypes.data

    def _cuMemFreeAsync(self, address, stream):
        del self.allocations[address]

    def on_device(self, address, size):
        spans = [(start, start + len(each)) for start, each in list(self.allocations.items())]
        assert any(start <= address <= end - size for start, end in spans), "this is not the device's memory"
        return address

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(self.on_device(target, size), source, size)

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        ctypes.memmove(target, self.on_device(source, size), size)

    def _cuMemcpyDtoDAsync(self, target, source, size, stream):
        ctypes.memmove(self.on_device(target, size), source, size)

    def _cuModuleLoadData(self, image):
        text, launches = self.sources[image.rstrip(b"\0").decode()]
        self.modules[number := next(self.numbers)] = list(zip(self.executor.load(text, launches), launches))
        return number

    def _cuModuleUnload(self, module):
        del self.modules[module]

    def _cuModuleGetFunction(self, module, name):
        self.kernels[number := next(self.numbers)] = module, int(name.removeprefix(b"kernel"))
        return number

    def _cuLaunchKernel(self, handle, *rest):
        (*grid, shared, _, parameters, extra), (module, number) = rest, self.kernels[handle]
        run, launch = self.modules[module][number]
        assert (grid[1:], shared, extra) == ([1, 1, launch.threads, 1, 1], 0, 0)
        assert sum(x.nbytes for x in launch.shared) <= 48 << 10 and len(launch.parameters) <= 512
        assert grid[0] == launch.blocks
        run([WORD.from_address(at).value for at in memory(parameters, len(launch.parameters), "u8").tolist()])

    def gemm(self, dtype, _, turns_a, turns_b, m, n, k, alpha, a, lead_a, b, lead_b, beta, c, lead_c):
        def matrix(address, lead, rows, columns, is_turned):
            if is_turned:
                return matrix(address, lead, columns, rows, False).T
            assert lead >= rows
            elements = memory(address, (columns - 1) * lead + rows, dtype)
            self.on_device(address, elements.nbytes)
            return np.ndarray((rows, columns), dtype, elements, 0, elements.itemsize * np.array([1, lead]))

        assert (memory(alpha, 1, dtype), memory(beta, 1, dtype)) == (1, 0)
        matrix(c, lead_c, m, n, False)[:] = matrix(a, lead_a, m, k, turns_a) @ matrix(
            b, lead_b, k, n, turns_b
        )

    def _cublasSgemm_v2(self, *args):
        self.gemm(np.float32, *args)

    def _cublasDgemm_v2(self, *args):
        self.gemm(np.float64, *args)


@contextmanager
def installed(kind):
    """Put a double with the "interpreter" or the "emulator" in the driver's place, unless "hardware"."""
    if kind == "hardware":
        yield None
        return
    double = Double({"interpreter": gpu_interpreter, "emulator": gpu_emulator}[kind])

    class Module(emitter.Module):
        def __init__(self):
            super().__init__()
            self.launches = {}

        def kernel(self, launch):
            self.launches.setdefault(number := super().kernel(launch), launch)
            return number

        def text(self):
            name = f"module {next(double.numbers)}"
            double.sources[name] = super().text(), list(self.launches.values())
            return name

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.driver", double)
        patch.setattr(compilation, "Module", Module)
        patch.setattr(compilation, "_ptx", str)
        patch.setattr(compilation, "cached", lambda key, build: build())
        patch.setattr(driver.Driver, "cublas", (SimpleNamespace(**double.native), 1))
        driver.driver.cache_clear()
        try:
            yield double
        except pullback.errors.JaxRuntimeError as error:
            raise (double.failures or [error])[0] from None
        finally:
            driver.driver.cache_clear()
            pullback.clear_caches()
