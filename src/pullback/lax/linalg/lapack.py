"""Calls LAPACK and BLAS on stacks of matrices, from Python when eager and from native code when compiled.

A caller lists a routine's arguments once, and both routes follow from the list. Matrices come and go
as they stand in the mathematics; turning them to column-major order happens here.
"""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from itertools import repeat
from math import ceil, nan, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder, Indices, Overwritten
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import reduce_elements
from pullback.core import dtypes
from pullback.core.dtypes import INT32, UINT8, DType
from pullback.core.primitive import Primitive
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array

_PREFIXES = {dtypes.FLOAT32: "s", dtypes.FLOAT64: "d", dtypes.COMPLEX64: "c", dtypes.COMPLEX128: "z"}
DTYPES = frozenset(_PREFIXES)
# Routines for orthogonal and symmetric matrices have complex twins for unitary and Hermitian ones.
_COMPLEX_FAMILIES = {"or": "un", "sy": "he"}
_BLAS = ("trsm", "trsv")
_LARGEST_INTEGER = 2**31 - 1
# OpenBLAS shares even tiny problems among its threads, and then stalls for milliseconds if a core is busy.
# Arrays of these sizes are kept to one thread; smaller ones it leaves alone.
_ONE_THREAD = range(25, 400 * 400)
_first_byte: Any = ctypes.c_char.from_buffer


class Slot(NamedTuple):
    """One argument of a routine, for one member of the stack."""

    role: str
    shape: Shape
    dtype: DType
    value: float = 0


class Overwrite(NamedTuple):
    """An operand that the routine replaces by a result."""

    array: Array


def result(shape: Shape, dtype: DType) -> Slot:
    """Return an argument that the routine fills."""
    return Slot("result", shape, dtype)


def scratch(size: int, dtype: DType) -> Slot:
    """Return an argument whose contents matter neither before the call nor after it."""
    return Slot("scratch", (max(size, 1),), dtype)


def workspace(dtype: DType) -> Slot:
    """Return two arguments: scratch of the size that the routine asks for, and that size."""
    return Slot("workspace", (1,), dtype)


def number(value: float, dtype: DType) -> Slot:
    """Return a scalar argument that is not a 32-bit integer."""
    return Slot("constant", (1,), dtype, value)


# LAPACK's `info`. Where STATUS is not zero, the results become NaN.
STATUS = Slot("status", (), INT32)
IGNORED_STATUS = scratch(1, INT32)
Argument = str | int | Slot | Overwrite | Array


def call(name: str, batch: Shape, *arguments: Argument, needs_finite: bool = False) -> list[Array]:
    """Run a routine for each member of a stack of nonempty operands, and return what it writes.

    `name` is that of the real routine, without the letter that the first operand's dtype decides.
    With `needs_finite`, a member whose first operand is not finite gives NaN, and the routine never sees it.
    """
    operands: list[Array] = []
    slots: list[str | int | Slot] = []
    for argument in arguments:
        if isinstance(argument, str | int | Slot):
            slots.append(argument)
        else:
            role, x = ("overwritten", argument.array) if type(argument) is Overwrite else ("read", argument)
            operands.append(x)  # type: ignore[arg-type]
            slots.append(Slot(role, x.aval.shape[len(batch) :], x.aval.dtype))  # type: ignore[union-attr]
    routine = _routine(name, batch, tuple(slots), needs_finite)
    return _call_p.bind(*operands, routine=routine)  # type: ignore[no-any-return]


@cache
def _module(library: str) -> Any:
    """Return SciPy's module of function pointers, without the 280 ms that importing `scipy.linalg` takes."""
    name = f"scipy.linalg.cython_{library}"
    module = sys.modules.get(name)
    if module is None:
        folder = os.path.join(importlib.import_module("scipy").__path__[0], "linalg")
        spec: Any = PathFinder.find_spec(name, [folder])
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        # The module lists itself, which would keep a later import from making it an attribute of its package.
        sys.modules.pop(name, None)
    return module


@cache
def _thread_setter() -> Any:
    """Return OpenBLAS's function that sets its number of threads and returns the old one, if it has one."""
    return getattr(ctypes.PyDLL(_module("blas").__file__), "openblas_set_num_threads_local", None)


def _address(name: str) -> int:
    capsule, api = _module("blas" if name[1:] in _BLAS else "lapack").__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, label(capsule)))


def _as_slots(argument: str | int | Slot) -> list[Slot]:
    if isinstance(argument, Slot):
        return [argument, number(-1, INT32)] if argument.role == "workspace" else [argument]
    return [number(ord(argument), UINT8) if isinstance(argument, str) else number(argument, INT32)]


def _stored(shape: Shape) -> Shape:
    return shape[::-1]


def _failure(dtype: DType) -> Any:
    return complex(nan, nan) if dtype in dtypes.COMPLEX else nan


class _Routine:
    """A routine with everything but its operands' contents fixed."""

    def __init__(
        self, name: str, batch: Shape, arguments: tuple[str | int | Slot, ...], needs_finite: bool
    ) -> None:
        self.slots = [slot for argument in arguments for slot in _as_slots(argument)]
        dtype = next(slot.dtype for slot in self.slots if slot.role in ("read", "overwritten"))
        family = _COMPLEX_FAMILIES.get(name[:2], name[:2]) if dtype in dtypes.COMPLEX else name[:2]
        self.name, self.batch, self.needs_finite = _PREFIXES[dtype] + family + name[2:], batch, needs_finite
        self.address = _address(self.name)
        self.function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(self.slots))(self.address)
        self._check_sizes()
        self._size_workspaces()
        self._check_sizes()
        largest = max(prod(slot.shape) for slot in self.slots if slot.role != "scratch")
        self.set_threads: Any = _thread_setter() if largest in _ONE_THREAD else None
        self.written = [at for at, slot in enumerate(self.slots) if slot.role in ("overwritten", "result")]
        self.status = self.slots.index(STATUS) if STATUS in self.slots else None
        self.constants = {
            at: np.array(slot.value, slot.dtype)
            for at, slot in enumerate(self.slots)
            if slot.role == "constant"
        }
        self.addresses = [
            self.constants[at].ctypes.data if at in self.constants else 0 for at in range(len(self.slots))
        ]
        self.variable = [(at, slot) for at, slot in enumerate(self.slots) if at not in self.constants]

    def _check_sizes(self) -> None:
        if any(not 0 < prod(slot.shape) <= _LARGEST_INTEGER for slot in self.slots):
            raise ValueError(
                f"The matrices are too large for {self.name}: SciPy's LAPACK counts with 32-bit integers. "
                "Split the problem into blocks, or use an iterative solver."
            )

    def _size_workspaces(self) -> None:
        wanted = [at for at, slot in enumerate(self.slots) if slot.role == "workspace"]
        if not wanted:
            return
        # With sizes of -1 a routine touches nothing but the first element of each workspace.
        answers = [np.full(1, slot.value, slot.dtype) for slot in self.slots]
        self.function(*[answer.ctypes.data for answer in answers])
        for at in wanted:
            # A size that was reported as a float32 may have been rounded down.
            size = ceil(float(answers[at][0].real) * (1 + 2**-23))
            self.slots[at : at + 2] = Slot("scratch", (size,), self.slots[at].dtype), number(size, INT32)

    def evaluate(self, operands: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        batch, buffers, addresses = self.batch, {}, self.addresses.copy()
        failed: Any = None
        if self.needs_finite and not (finite := np.isfinite(operands[0])).all():
            failed = ~finite.reshape(*batch, -1).all(-1)
            operands = [np.where(finite, operands[0], 0), *operands[1:]]
        remaining = iter(operands)
        for at, (role, shape, dtype, _) in self.variable:
            if role in ("read", "overwritten"):
                x = next(remaining).mT if len(shape) == 2 else next(remaining)
                buffer = np.ascontiguousarray(x) if role == "read" else x.copy()
            else:
                buffer = np.empty(shape if role == "scratch" else batch + _stored(shape), dtype)
            # The first way takes a quarter of the time, but needs an array that may be written.
            address = ctypes.addressof(_first_byte(buffer)) if role != "read" else buffer.ctypes.data
            buffers[at], addresses[at] = buffer, address
        threads = self.set_threads and self.set_threads(1)
        try:
            if batch:
                self._run_each(addresses)
            else:
                self.function(*addresses)
        finally:
            if threads:
                self.set_threads(threads)
        results = [buffers[at].mT if len(self.slots[at].shape) == 2 else buffers[at] for at in self.written]
        if self.status is not None and np.count_nonzero(status := buffers[self.status]):
            failed = status != 0 if failed is None else failed | (status != 0)
        for x in results if failed is not None else ():
            if x.dtype in dtypes.INEXACT:
                x[failed] = _failure(x.dtype)
        return results

    def _run_each(self, addresses: Sequence[int]) -> None:
        count, function = prod(self.batch), self.function
        steps = [
            0 if slot.role in ("constant", "scratch") else prod(slot.shape) * slot.dtype.itemsize
            for slot in self.slots
        ]
        columns = [
            range(start, start + count * step, step) if step else repeat(start, count)
            for start, step in zip(addresses, steps, strict=True)
        ]
        for arguments in zip(*columns, strict=True):
            function(*arguments)

    def lower(self, k: Builder, operands: Sequence[Tensor]) -> list[Tensor]:
        if not self.batch:
            return self._lower_member(k, operands)
        count, rank = prod(self.batch), len(self.batch)
        types = [array_type((count, *self.slots[at].shape), self.slots[at].dtype) for at in self.written]

        def member(x: Tensor, position: Expr) -> Tensor:
            where = index.unflatten(position, self.batch)
            return k.compute(x.shape[rank:], lambda at: x[(*where, *at)])

        def placed(stack: Tensor, position: Expr, x: Tensor) -> Tensor:
            return k.update(stack, x.shape, lambda at: ((position, *at), x[at], None))

        def step(position: Expr, stacks: list[Tensor]) -> list[Tensor]:
            results = self._lower_member(k, [member(x, position) for x in operands])
            return [placed(stack, position, x) for stack, x in zip(stacks, results, strict=True)]

        return [k.reshape(x, self.batch + x.shape[1:]) for x in k.repeat(count, types, step)]

    def _lower_member(self, k: Builder, operands: Sequence[Tensor]) -> list[Tensor]:
        def turned(x: Tensor) -> Tensor:
            return k.compute(_stored(x.shape), lambda at: x[at[::-1]])

        def unless_failed(x: Tensor, otherwise: Any) -> Tensor:
            return k.compute(x.shape, lambda at: scalar.select(succeeded, x[at], otherwise))

        succeeded, first = scalar.all_of(), operands[0]
        if self.needs_finite:

            def is_finite(at: Indices) -> Expr:
                return (first[at] - first[at]).equals(0)

            succeeded = reduce_elements(k, "and", first.shape, range(len(first.shape)), is_finite)[()]
            operands = [unless_failed(first, 0), *operands[1:]]
        remaining = map(turned, operands)

        def argument(slot: Slot) -> Tensor | Overwritten | ShapedArray:
            if slot.role == "constant":
                return k.full((), slot.value, slot.dtype)
            if slot.role in ("read", "overwritten"):
                return next(remaining) if slot.role == "read" else Overwritten(next(remaining))
            return array_type(_stored(slot.shape), slot.dtype)

        filled = [at for at, slot in self.variable if slot.role != "read"]
        setter = ctypes.cast(self.set_threads, ctypes.c_void_p).value or 0
        outputs = k.call_library(self.name, self.address, list(map(argument, self.slots)), setter)
        tensors = dict(zip(filled, outputs, strict=True))
        if self.status is not None:
            succeeded &= tensors[self.status][()].equals(0)
        results = [turned(tensors[at]) for at in self.written]
        return [unless_failed(x, _failure(x.dtype)) if x.dtype in dtypes.INEXACT else x for x in results]


_routine = lru_cache(maxsize=1024)(_Routine)


class _Call(Primitive):
    """It stands only inside the definitions of other primitives, so no transformation meets it."""

    multiple_results = True

    def result_type(self, *avals: ShapedArray, routine: _Routine) -> list[ShapedArray]:
        slots = [routine.slots[at] for at in routine.written]
        return [array_type(routine.batch + slot.shape, slot.dtype) for slot in slots]

    def evaluate(self, *operands: NDArray[Any], routine: _Routine) -> list[NDArray[Any]]:
        return routine.evaluate(operands)

    def lower(self, k: Builder, out: object, *operands: Tensor, routine: _Routine) -> list[Tensor]:
        return routine.lower(k, operands)


_call_p = _Call("lapack")
