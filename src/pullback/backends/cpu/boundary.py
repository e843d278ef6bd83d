"""The way from Python into a compiled program: one CPython builtin, which reads a table for each program.

It checks the arguments, allocates the results and the arena, and runs the program, all in native code. For
arguments of other types it returns None, which makes it the guard of `jit` too.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found,unused-ignore]
from numpy.typing import NDArray

from pullback.backends.cpu.buffers import SMALLEST_POOLED, allocate, require_addressable
from pullback.backends.cpu.native import Library, kept_codes
from pullback.backends.cpu.services import CONTEXT, filled_in, services_text, thread_count
from pullback.core import dtypes
from pullback.core.types import ShapedArray
from pullback.core.values import Array, constant

_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # Its place in NumPy's table of C functions.

_TEXT = """
%Object = type { i64, ptr }
%Float = type { %Object, double }
; data, ndim, shape, strides, base, dtype, flags
%NDArray = type { %Object, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; program, arguments, constants, results, releases the GIL, stack bytes, arena allocator,
; scratch offset and size, host function, margin before the arena
%Table = type { ptr, i64, i64, i64, i64, i64, ptr, i64, i64, ptr, i64 }
; type, NumPy's dtype, ndim, shape; then for an argument the Python number that will do and its size, for a
; constant its address, and for a result its allocator and the argument that it is, or -1.
%Row = type { ptr, ptr, i64, ptr, ptr, i64 }

@pullback_Array = external global i8
@pullback_ndarray = external global i8
@PyFloat_Type = external global i8
@_Py_NoneStruct = external global i8
@PyExc_ArithmeticError = external global ptr
declare ptr @PyErr_Occurred()
declare void @PyErr_SetNone(ptr)
declare ptr @pullback_new_ndarray(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare void @PyObject_GC_UnTrack(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyThread_get_thread_ident()
declare i32 @memcmp(ptr, ptr, i64)

; Returns the address of an argument's elements, or null if it does not fit its row.
; A number goes into the cell.
define internal ptr @elements(ptr %object, ptr %row, ptr %cell) nounwind {
start:
  %class = FIELD(ptr, %Object, %object, 1)
  %is.array = icmp eq ptr %class, @pullback_Array
  br i1 %is.array, label %array, label %other
array:
  %type.at = getelementptr i8, ptr %object, i64 AVAL_OFFSET
  %type = load ptr, ptr %type.at
  %contents.at = getelementptr i8, ptr %object, i64 CONTENTS_OFFSET
  %contents = load ptr, ptr %contents.at
  %expected = load ptr, ptr %row
  %same = icmp eq ptr %type, %expected
  br i1 %same, label %layout, label %unfit
layout:
  %ndarray = phi ptr [%contents, %array], [%object, %shape]
  %flags = FIELD(i32, %NDArray, %ndarray, 7)
  %wanted = and i32 %flags, 257  ; contiguous and aligned
  %plain = icmp eq i32 %wanted, 257
  %data = FIELD(ptr, %NDArray, %ndarray, 1)
  %found = select i1 %plain, ptr %data, ptr null
  ret ptr %found
other:
  %is.numpy = icmp eq ptr %class, @pullback_ndarray
  br i1 %is.numpy, label %numpy, label %number
numpy:
  %dtype = FIELD(ptr, %NDArray, %object, 6)
  %dtype.wanted = FIELD(ptr, %Row, %row, 1)
  %ndim = FIELD(i32, %NDArray, %object, 2)
  %ndim.wide = sext i32 %ndim to i64
  %ndim.wanted = FIELD(i64, %Row, %row, 2)
  %dtype.same = icmp eq ptr %dtype, %dtype.wanted
  %ndim.same = icmp eq i64 %ndim.wide, %ndim.wanted
  %both = and i1 %dtype.same, %ndim.same
  %is.unchecked = icmp slt i64 %ndim.wanted, 0
  br i1 %is.unchecked, label %unchecked, label %checked
unchecked:
  %first = FIELD(ptr, %NDArray, %object, 1)
  ret ptr %first
checked:
  br i1 %both, label %shape, label %unfit
shape:
  %sizes = FIELD(ptr, %NDArray, %object, 3)
  %sizes.wanted = FIELD(ptr, %Row, %row, 3)
  %bytes = shl i64 %ndim.wide, 3
  %order = call i32 @memcmp(ptr %sizes, ptr %sizes.wanted, i64 %bytes)
  %shape.same = icmp eq i32 %order, 0
  br i1 %shape.same, label %layout, label %unfit
number:
  %class.wanted = FIELD(ptr, %Row, %row, 4)
  %size = FIELD(i64, %Row, %row, 5)
  %narrow = icmp eq i64 %size, 4
  %is.number = icmp eq ptr %class, %class.wanted
  br i1 %is.number, label %kind, label %unfit
kind:
  %is.float = icmp eq ptr %class, @PyFloat_Type
  br i1 %is.float, label %float, label %integer
float:
  %double = FIELD(double, %Float, %object, 1)
  store double %double, ptr %cell
  br i1 %narrow, label %single, label %filled
single:
  %rounded = fptrunc double %double to float
  store float %rounded, ptr %cell
  br label %filled
integer:
  %long = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %cell)
  %overflow = load i32, ptr %cell
  store i64 %long, ptr %cell
  %short = trunc i64 %long to i32
  %back = sext i32 %short to i64
  %lost = icmp ne i64 %back, %long
  %too.wide = and i1 %lost, %narrow
  %too.long = icmp ne i32 %overflow, 0
  %too.large = or i1 %too.wide, %too.long
  br i1 %too.large, label %unfit, label %filled
filled:
  ret ptr %cell
unfit:
  ret ptr null
}

; Returns a new reference to a result, or null, and puts the address of its elements in the slot.
define internal ptr @result(ptr %row, ptr %objects, ptr %slot) nounwind {
start:
  %source = FIELD(i64, %Row, %row, 5)
  %is.new = icmp slt i64 %source, 0
  br i1 %is.new, label %new, label %forward
forward:
  %argument.at = getelementptr ptr, ptr %objects, i64 %source
  %argument = load ptr, ptr %argument.at
  call void @Py_IncRef(ptr %argument)
  ret ptr %argument
new:
  %allocator = FIELD(ptr, %Row, %row, 4)
  %is.small = icmp eq ptr %allocator, null
  br i1 %is.small, label %small, label %large
small:
  %dtype = FIELD(ptr, %Row, %row, 1)
  %ndim = FIELD(i32, %Row, %row, 2)
  %sizes = FIELD(ptr, %Row, %row, 3)
  call void @Py_IncRef(ptr %dtype)
  %fresh = call ptr @pullback_new_ndarray(ptr @pullback_ndarray, ptr %dtype, i32 %ndim, ptr %sizes,
      ptr null, ptr null, i32 0, ptr null)
  br label %allocated
large:
  %pooled = call ptr @PyObject_CallNoArgs(ptr %allocator)
  br label %allocated
allocated:
  %contents = phi ptr [%fresh, %small], [%pooled, %large]
  %no.contents = icmp eq ptr %contents, null
  br i1 %no.contents, label %failed, label %wrap
wrap:
  %array = call ptr @PyType_GenericAlloc(ptr @pullback_Array, i64 0)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %failed, label %fill
fill:
  call void @PyObject_GC_UnTrack(ptr %array)
  %type = load ptr, ptr %row
  call void @Py_IncRef(ptr %type)
  %type.at = getelementptr i8, ptr %array, i64 AVAL_OFFSET
  store ptr %type, ptr %type.at
  %contents.at = getelementptr i8, ptr %array, i64 CONTENTS_OFFSET
  store ptr %contents, ptr %contents.at
  %data = FIELD(ptr, %NDArray, %contents, 1)
  store ptr %data, ptr %slot
  ret ptr %array
failed:
  call void @Py_DecRef(ptr %contents)
  ret ptr null
}

define ptr @pullback_enter(ptr %self, ptr %objects, i64 %given) nounwind "probe-stack"="inline-asm" {
start:
  %context = alloca %Context
  %table = FIELD(ptr, %NDArray, %self, 1)
  %rows = getelementptr %Table, ptr %table, i64 1
  %arguments = FIELD(i64, %Table, %table, 1)
  %constants = FIELD(i64, %Table, %table, 2)
  %results = FIELD(i64, %Table, %table, 3)
  %inputs = add i64 %arguments, %constants
  %tensors = add i64 %inputs, %results
  %words = add i64 %tensors, 1
  %list = alloca ptr, i64 %words
  %cells = alloca i64, i64 %arguments
  %counted = icmp eq i64 %given, %arguments
  br i1 %counted, label %input, label %unfit
input:
  %i = phi i64 [0, %start], [%i.next, %keep]
  %i.row = getelementptr %Row, ptr %rows, i64 %i
  %i.more = icmp slt i64 %i, %inputs
  br i1 %i.more, label %choose, label %tuple
choose:
  %is.argument = icmp slt i64 %i, %arguments
  br i1 %is.argument, label %argument, label %constant
argument:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %cell = getelementptr i64, ptr %cells, i64 %i
  %elements = call ptr @elements(ptr %object, ptr %i.row, ptr %cell)
  %fits = icmp ne ptr %elements, null
  br i1 %fits, label %keep, label %unfit
constant:
  %fixed = FIELD(ptr, %Row, %i.row, 4)
  br label %keep
keep:
  %address = phi ptr [%elements, %argument], [%fixed, %constant]
  %i.slot = getelementptr ptr, ptr %list, i64 %i
  store ptr %address, ptr %i.slot
  %i.next = add i64 %i, 1
  br label %input
unfit:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
tuple:
  %all = call ptr @PyTuple_New(i64 %results)
  %no.tuple = icmp eq ptr %all, null
  br i1 %no.tuple, label %failed, label %output
output:
  %j = phi i64 [%inputs, %tuple], [%j.next, %add]
  %j.slot = getelementptr ptr, ptr %list, i64 %j
  %j.more = icmp slt i64 %j, %tensors
  br i1 %j.more, label %make, label %arena
make:
  %j.row = getelementptr %Row, ptr %rows, i64 %j
  %result = call ptr @result(ptr %j.row, ptr %objects, ptr %j.slot)
  %no.result = icmp eq ptr %result, null
  br i1 %no.result, label %failed, label %add
add:
  %position = sub i64 %j, %inputs
  call i32 @PyTuple_SetItem(ptr %all, i64 %position, ptr %result)
  %j.next = add i64 %j, 1
  br label %output
arena:
  %stack.bytes = FIELD(i64, %Table, %table, 5)
  %stack = alloca i8, i64 %stack.bytes, align 64
  %allocator = FIELD(ptr, %Table, %table, 6)
  %on.stack = icmp eq ptr %allocator, null
  br i1 %on.stack, label %prepare, label %borrow
borrow:
  %block = call ptr @PyObject_CallNoArgs(ptr %allocator)
  %no.block = icmp eq ptr %block, null
  br i1 %no.block, label %failed, label %borrowed
borrowed:
  %heap = FIELD(ptr, %NDArray, %block, 1)
  br label %prepare
prepare:
  %held = phi ptr [null, %arena], [%block, %borrowed]
  %whole = phi ptr [%stack, %arena], [%heap, %borrowed]
  %margin = FIELD(i64, %Table, %table, 10)
  %memory = getelementptr i8, ptr %whole, i64 %margin
  store ptr %memory, ptr %j.slot
  %scratch.offset = FIELD(i64, %Table, %table, 7)
  %scratch = getelementptr i8, ptr %memory, i64 %scratch.offset
  %thread = call i64 @PyThread_get_thread_ident()
  %host = FIELD(ptr, %Table, %table, 9)
  %scratch.bytes = FIELD(i64, %Table, %table, 8)
  store i64 0, ptr %context
  %thread.at = getelementptr %Context, ptr %context, i64 0, i32 1
  store i64 %thread, ptr %thread.at
  %host.at = getelementptr %Context, ptr %context, i64 0, i32 2
  store ptr %host, ptr %host.at
  %scratch.at = getelementptr %Context, ptr %context, i64 0, i32 3
  store i64 %scratch.bytes, ptr %scratch.at
  %program = load ptr, ptr %table
  %releases = FIELD(i64, %Table, %table, 4)
  %is.tiny = icmp eq i64 %releases, 0
  br i1 %is.tiny, label %run, label %release
release:
  %saved = call ptr @PyEval_SaveThread()
  br label %run
run:
  %state = phi ptr [null, %prepare], [%saved, %release]
  %status = call i32 %program(ptr %list, i64 0, i64 0, ptr %scratch, ptr %context)
  br i1 %is.tiny, label %finish, label %restore
restore:
  call void @PyEval_RestoreThread(ptr %state)
  br label %finish
finish:
  call void @Py_DecRef(ptr %held)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %done, label %stopped
stopped:
  %pending = call ptr @PyErr_Occurred()
  %is.aborted = icmp eq ptr %pending, null
  br i1 %is.aborted, label %aborted, label %failed
aborted:
  %exception = load ptr, ptr @PyExc_ArithmeticError
  call void @PyErr_SetNone(ptr %exception)
  br label %failed
done:
  ret ptr %all
failed:
  call void @Py_DecRef(ptr %all)
  ret ptr null
}
"""


def _text() -> str:
    probe = constant(0, dtypes.BOOL)
    words = list((ctypes.c_void_p * (Array.__basicsize__ // 8)).from_address(id(probe)))
    offsets = {"AVAL_OFFSET": probe.aval, "CONTENTS_OFFSET": probe._contents}
    return filled_in(CONTEXT + _TEXT, {name: 8 * words.index(id(slot)) for name, slot in offsets.items()})


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def _definition() -> int:
    """Return the address of the builtin's `PyMethodDef`, which lives as long as the process."""
    table = _function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        _ARRAY_API, None
    )
    imports = {
        "pullback_Array": id(Array),
        "pullback_ndarray": id(np.ndarray),
        "pullback_new_ndarray": ctypes.c_uint64.from_address(table + 8 * _NEW_FROM_DESCR).value,
    }
    # The services are compiled alongside, where that takes no longer, to be in the cache when needed.
    code, _ = kept_codes([_text(), services_text()], 0)
    library = Library([code], imports, ["pullback_enter"])
    name = np.frombuffer(b"compiled\0", np.uint8)
    definition = np.array(
        [name.ctypes.data, library.addresses["pullback_enter"], _METH_FASTCALL, 0], np.int64
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, name, definition)))
    return int(definition.ctypes.data)


class Interface(NamedTuple):
    """What a program takes and gives."""

    # None stands for a NumPy array of any shape and layout.
    arguments: Sequence[ShapedArray | None]
    constants: Sequence[NDArray[Any]]
    results: Sequence[ShapedArray]
    # For each result, the argument that it is, or None.
    forwarded: Sequence[int | None]
    host: Callable[[int, int], None] | None


class Needs(NamedTuple):
    """What a program needs of its caller."""

    arena_bytes: int
    scratch_bytes: int
    margin_bytes: int
    uses_services: bool
    releases_lock: bool
    devices: int = 1


class _Table(np.ndarray):
    """The builtin's `self`. It owns every object whose address it holds."""

    owned: list[Any]


def make_builtin(
    library: Library, needs: Needs, interface: Interface
) -> Callable[..., tuple[Array, ...] | None]:
    """Return the function that runs a program on arrays, or returns None if they do not fit it exactly."""
    owned: list[Any] = [library, interface]

    def address(item: object) -> int:
        owned.append(item)
        return 0 if item is None else id(item)

    shapes: dict[ShapedArray, int] = {}

    def row(aval: ShapedArray, has_dtype: bool, extra: object, number: int) -> list[int]:
        if aval not in shapes:
            owned.append((ctypes.c_int64 * aval.ndim)(*aval.shape))
            shapes[aval] = ctypes.addressof(owned[-1])
        dtype = dtypes.storage_dtype(aval.dtype) if has_dtype else None
        return [id(aval), address(dtype), aval.ndim, shapes[aval], address(extra), number]

    threads = max(thread_count(), needs.devices) if needs.uses_services else 1
    memory = needs.arena_bytes + needs.scratch_bytes * threads + 2 * needs.margin_bytes
    arena = _allocator((memory,), dtypes.UINT8)
    words = [
        library.addresses["program"],
        len(interface.arguments),
        len(interface.constants),
        len(interface.results),
    ]
    words += [
        needs.releases_lock,
        0 if arena else memory,
        address(arena),
        needs.arena_bytes,
        needs.scratch_bytes,
        address(interface.host),
        needs.margin_bytes,
    ]
    forwarded = set(interface.forwarded)
    for position, aval in enumerate(interface.arguments):
        if aval is None:
            words += [0, 0, -1, 0, 0, 0]
            continue
        # An argument that is also a result has to be an array of ours already.
        converts = position not in forwarded and aval.dtype in dtypes.ANY
        is_number = converts and aval.weak_type and not aval.shape
        number = (
            {dtypes.default_float(): float, dtypes.default_int(): int}.get(aval.dtype) if is_number else None
        )
        words += row(aval, converts and not aval.weak_type, number, aval.dtype.itemsize)
    for contents in interface.constants:
        words += [0, 0, 0, 0, contents.ctypes.data, 0]
    for aval, source in zip(interface.results, interface.forwarded, strict=True):
        words += row(
            aval,
            True,
            _allocator(aval.shape, dtypes.storage_dtype(aval.dtype)),
            -1 if source is None else source,
        )
    table = np.array(words, np.int64).view(_Table)
    table.owned = owned
    new = _function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(_definition(), table, None)  # type: ignore[no-any-return]


def _allocator(shape: tuple[int, ...], dtype: Any) -> Callable[[], NDArray[Any]] | None:
    size = math.prod(shape) * dtype.itemsize
    require_addressable(size)
    return partial(allocate, shape, dtype, size) if size >= SMALLEST_POOLED else None
