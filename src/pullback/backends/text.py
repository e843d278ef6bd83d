"""Writes LLVM IR as text, which is ten times quicker than building it from objects."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from pullback.compiler.expression import INDEX
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import DType

# The 16-bit floats are only ever moved and converted, so they are held as integers.
_NAMES: dict[DType, str] = {
    dtype: f"i{8 * dtype.itemsize}" for dtype in (*dtypes.INTEGER, *dtypes.HALF, INDEX)
}
_NAMES |= {dtypes.BOOL: "i1", dtypes.FLOAT32: "float", dtypes.FLOAT64: "double"}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """Return the type of one value or of a vector."""
    return _NAMES[dtype] if lanes == 1 else f"<{lanes} x {_NAMES[dtype]}>"


def memory_dtype(tensor: Tensor) -> DType:
    """Return the dtype of the units in which a tensor is addressed."""
    return dtypes.UINT8 if tensor.dtype is dtypes.BOOL else dtypes.real_dtype(tensor.dtype)


def literal(value: Any, dtype: DType, lanes: int = 1) -> str:
    """Return a constant, in every lane."""
    if dtype is dtypes.BOOL:
        text = "true" if value else "false"
    elif dtype in dtypes.HALF:
        text = str(np.array(value).astype(dtype).view(np.int16))
    elif dtype in dtypes.FLOATING:
        text = "0x" + struct.pack(">d", value).hex()
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((value + half) % (2 * half) - half)
    return text if lanes == 1 else f"splat ({_NAMES[dtype]} {text})"


def vector_literal(element_type: str, items: Iterable[object]) -> str:
    """Return the constant vector of these items."""
    return "<" + ", ".join([f"{element_type} {item}" for item in items]) + ">"


class Writer:
    """Appends instructions to `lines`, which its owner may point at one list or another."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 0

    def fresh(self, stem: str) -> str:
        """Return a name that the function does not use yet."""
        self._count += 1
        return f"{stem}{self._count}"

    def let(self, instruction: str) -> str:
        """Append an instruction and return the name of its result."""
        self._count += 1
        self.lines.append(f"  %v{self._count} = {instruction}")
        return f"%v{self._count}"

    def do(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self.lines.append("  " + instruction)

    def label(self, name: str) -> None:
        """Start a basic block."""
        self.lines.append(name + ":")

    def shuffle(self, vector_type: str, first: str, second: str, picks: Iterable[int]) -> str:
        """Return the vector of the picked lanes, counted through both operands."""
        lanes = list(picks)
        order = f"<{len(lanes)} x i32> {vector_literal('i32', lanes)}"
        return self.let(f"shufflevector {vector_type} {first}, {vector_type} {second}, {order}")

    def splat(self, value: str, dtype: DType, lanes: int) -> str:
        """Return the vector that holds a scalar in every lane."""
        vector = type_of(dtype, lanes)
        first = self.let(f"insertelement {vector} poison, {type_of(dtype)} {value}, i32 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
