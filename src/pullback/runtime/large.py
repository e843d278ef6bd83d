"""Runs large eager operations as threaded native code, from the definitions that `jit` uses.

Whether a primitive comes here depends on its types and shapes alone, and fusing several changes no bit of the
result, so a call always gives the same bits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu
from pullback.compiler import expression, scalar
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.jaxpr import Jaxpr, Literal, Var
from pullback.core.primitive import Primitive, as_list
from pullback.core.tracing import ambient
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.primitives.arithmetic import mul_p
from pullback.primitives.dot import as_matrices, dot_general_p
from pullback.primitives.elementwise import Elementwise, Identity, convert_element_type_p
from pullback.primitives.structure import Reduction
from pullback.primitives.windows import Pooling
from pullback.runtime.lowering import Lowering

# Below this many elements, or multiplications, NumPy is about as quick and needs no compiler loaded.
SMALLEST_NATIVE = 1 << 16
_SMALLEST_PRODUCT = 1 << 19
# Terms that one accumulator takes in turn: along a row, down a column, and in a matrix product.
_ROW_BLOCK = 4096
_COLUMN_BLOCK = 128
_PRODUCT_BLOCK = 2048
# NumPy takes about a tenth of a second for this many terms, or, through BLAS, for this many times more.
_LENGTHY, _BLAS_SPEEDUP = 1 << 26, 64
# NumPy searches for this many values in about the time that compiling takes.
_LENGTHY_SEARCH = 1 << 17

Params = tuple[tuple[str, Any], ...]


class _Step(NamedTuple):
    """An elementwise primitive and its operands, each another step or the dtype of the next array."""

    primitive: Primitive
    params: Params
    dtype: DType
    operands: tuple[Any, ...]


class _Pending(NamedTuple):
    """An array that has not been computed yet: a step, or a dtype, and the arrays that it reads, in order."""

    step: Any
    arrays: Sequence[NDArray[Any]]
    aval: ShapedArray


def _is_elementwise(primitive: Primitive, avals: Sequence[ShapedArray], out: Any) -> bool:
    if not isinstance(primitive, Elementwise) or primitive.multiple_results or primitive.expand is not None:
        return False
    copies = isinstance(primitive, Identity) or (
        primitive is convert_element_type_p and out.dtype is avals[0].dtype
    )
    return out.size >= SMALLEST_NATIVE and not copies and out.dtype in dtypes.ANY


def _is_reduction(primitive: Primitive, avals: Sequence[ShapedArray], params: Params) -> bool:
    if (
        not isinstance(primitive, Reduction)
        or avals[0].size < SMALLEST_NATIVE
        or avals[0].dtype in dtypes.HALF
    ):
        return False
    axes = dict(params)["axes"]
    return bool(axes) and max(axes) - min(axes) == len(axes) - 1


def is_lengthy(primitive: Primitive, params: Params, avals: Sequence[ShapedArray], out: Any) -> bool:
    """Tell whether NumPy, which Ctrl-C cannot stop, would take longer than compiling for this one shape."""
    if primitive is dot_general_p:
        terms = prod(avals[0].shape[axis] for axis in dict(params)["dimension_numbers"][0][0])
        return bool(out.size * terms >= _LENGTHY * (_BLAS_SPEEDUP if out.dtype in dtypes.INEXACT else 1))
    # The size alone must choose the route, since the two disagree about a table that is not sorted.
    if primitive.name == "searchsorted":
        return bool(out.size >= _LENGTHY_SEARCH)
    return isinstance(primitive, Pooling) and out.size * prod(dict(params)["window_dimensions"]) >= _LENGTHY


def native_plan(
    primitive: Primitive, params: Params, avals: Sequence[ShapedArray], out: Any
) -> Callable[..., Array] | None:
    """Return the native function that applies a primitive to these types, or None if NumPy should."""
    if _is_elementwise(primitive, avals, out):
        return lambda *args: _computed(_applied(primitive, params, out, args))
    if _is_reduction(primitive, avals, params):
        return partial(_reduction, primitive, params, out)
    if (
        primitive is dot_general_p
        and avals[0].dtype is avals[1].dtype is out.dtype
        and out.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    ):
        numbers = dict(params)["dimension_numbers"]
        if (
            not numbers[1][0]
            and out.size * prod(avals[0].shape[axis] for axis in numbers[0][0]) >= _SMALLEST_PRODUCT
        ):
            return lambda x, y: Array(
                out, _product(*as_matrices(x._contents, y._contents, numbers)).reshape(out.shape)
            )
    return None


def run_fused(jaxpr: Jaxpr, *args: Array) -> list[Array]:
    """Evaluate a program eagerly, but compute each large elementwise value inside its one consumer."""
    uses = Counter([atom for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, Var)])
    values: dict[Var, Any] = dict(zip(jaxpr.all_invars, [*jaxpr.consts, *args], strict=True))
    for eqn in jaxpr.eqns:
        operands = [atom.array if isinstance(atom, Literal) else values[atom] for atom in eqn.invars]
        primitive, params, avals = eqn.primitive, tuple(eqn.params.items()), [x.aval for x in operands]
        for atom in eqn.invars:
            if isinstance(atom, Var):
                uses[atom] -= 1
                if not uses[atom] and atom not in jaxpr.outvars:
                    del values[atom]
        if _is_elementwise(primitive, avals, eqn.outvars[0].aval):
            pending = _applied(primitive, params, eqn.outvars[0].aval, operands)
            results: Any = [pending if uses[eqn.outvars[0]] == 1 else _computed(pending)]
        elif _is_reduction(primitive, avals, params):
            results = [_reduction(primitive, params, eqn.outvars[0].aval, *operands)]
        else:
            results = as_list(
                primitive,
                ambient.eager.process_primitive(primitive, list(map(_computed, operands)), eqn.params),
            )
        values.update(zip(eqn.outvars, results, strict=True))
    return [atom.array if isinstance(atom, Literal) else _computed(values[atom]) for atom in jaxpr.outvars]


def _as_pending(x: Array | _Pending) -> _Pending:
    return x if isinstance(x, _Pending) else _Pending(dtypes.storage_dtype(x.dtype), [x._contents], x.aval)


def _applied(primitive: Primitive, params: Params, aval: ShapedArray, args: Sequence[Any]) -> _Pending:
    operands = [_as_pending(x if x.aval.shape == aval.shape else _computed(x)) for x in args]
    step = _Step(primitive, params, aval.dtype, tuple([x.step for x in operands]))
    return _Pending(step, [array for x in operands for array in x.arrays], aval)


def _empty(shape: Shape, dtype: DType) -> NDArray[Any]:
    return cpu.buffers.allocate(shape, dtype, prod(shape) * dtype.itemsize)


def _addressable(x: NDArray[Any]) -> NDArray[Any]:
    return x if x.flags.aligned and not any(step < 0 or step % x.itemsize for step in x.strides) else x.copy()


def _computed(x: Array | _Pending) -> Array:
    if not isinstance(x, _Pending):
        return x
    arrays = [*map(_addressable, x.arrays), _empty(x.aval.shape, x.aval.dtype)]
    sizes, rank, last_strides = _layout(
        x.aval.shape, *[(each.shape, each.strides, each.itemsize) for each in arrays]
    )
    _kernel(cpu.sized.elementwise_kernel, x.step, last_strides, rank)(sizes, *arrays)
    return Array(x.aval, arrays[-1])


@lru_cache(maxsize=1024)
def _layout(
    shape: Shape, *arrays: tuple[Shape, Shape, int]
) -> tuple[NDArray[Any], int, tuple[int | None, ...]]:
    """Join the axes that all arrays run through as one. Return a kernel's sizes, rank and last strides."""
    axes: list[list[int]] = []
    for axis, extent in enumerate(shape):
        if extent > 1:
            steps = [
                strides[axis] // itemsize if own and own[axis] > 1 else 0 for own, strides, itemsize in arrays
            ]
            if axes and axes[-1][1:] == [step * extent for step in steps]:
                extent *= axes.pop()[0]
            axes.append([extent, *steps])
    last_strides = tuple(step if step <= 1 else None for step in axes[-1][1:-1])
    return (
        cpu.sized.sizes_array(*[size for column in zip(*axes, strict=True) for size in column]),
        len(axes),
        last_strides,
    )


def _reduction(primitive: Any, params: Params, aval: ShapedArray, x: Array | _Pending) -> Array:
    pending, axes = _as_pending(x), dict(params)["axes"]
    shape, first, end = pending.aval.shape, min(axes), max(axes) + 1
    sizes = prod(shape[:first]), prod(shape[first:end]), prod(shape[end:])
    arrays = [np.broadcast_to(each, shape).reshape(sizes) for each in pending.arrays]
    return Array(aval, _reduced(primitive.op, pending.step, arrays).reshape(aval.shape))


def _reduced(op: str, step: Any, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Combine a step's values along the middle one of the arrays' three axes, block by block."""
    (outer, length, columns), dtype = arrays[0].shape, step.dtype if isinstance(step, _Step) else step
    size = _COLUMN_BLOCK if columns > 1 else _ROW_BLOCK
    blocks, arrays = -(-length // size), list(map(_addressable, arrays))
    strides = [[stride // x.itemsize for stride in x.strides] for x in arrays]
    last_strides = tuple(own[1 + (columns > 1)] if own[1 + (columns > 1)] <= 1 else None for own in strides)
    out = _empty((outer, blocks, columns), dtype)
    sizes = cpu.sized.sizes_array(
        outer, length, columns, blocks, size, *[stride for own in strides for stride in own]
    )
    _kernel(cpu.sized.reduction_kernel, step, last_strides, op, columns > 1, blocks > outer)(
        sizes, *arrays, out
    )
    return out if blocks == 1 else _reduced(op, dtype, [out])


def _product(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    (rows, terms), columns, dtype = x.shape, y.shape[1], dtypes.as_dtype(x.dtype)
    if min(rows, columns) == 1:
        factors = np.broadcast_arrays(x[..., None], y[None])
        return _reduced("add", _Step(mul_p, (), dtype, (dtype, dtype)), factors)
    machine = cpu.native.processor().machine
    lanes = machine.vector_bytes // dtype.itemsize
    if columns < lanes <= rows:
        return _product(y.T, x.T).T
    # Tiles come in few shapes, none larger than the result.
    width = min(1 << columns.bit_length() - 1, lanes * machine.vector_registers // 8)
    height = next(size for size in (6, 4, 2) if size <= rows)
    x, y, blocks = _addressable(x), _addressable(y), -(-terms // _PRODUCT_BLOCK)
    out = _empty((blocks, rows, columns), dtype)
    strides = [stride // dtype.itemsize for stride in x.strides + y.strides]
    sizes = cpu.sized.sizes_array(rows, terms, columns, blocks, _PRODUCT_BLOCK, *strides)
    _product_kernel(dtype, height, width, strides[-1] == 1)(
        sizes, x, y, _empty((min(terms, _PRODUCT_BLOCK), width), dtype), out
    )
    return (
        out[0] if blocks == 1 else _reduced("add", dtype, [out.reshape(1, blocks, -1)]).reshape(rows, columns)
    )


@lru_cache(maxsize=64)
@expression.session()
def _product_kernel(*options: Any) -> cpu.sized.Kernel:
    return cpu.sized.product_kernel(*options)


@lru_cache(maxsize=1024)
@expression.session()
def _kernel(make: Callable[..., cpu.sized.Kernel], step: Any, *options: Any) -> cpu.sized.Kernel:
    k, inputs = Lowering(cpu.native.processor().machine), list[Tensor]()

    def lowered(step: Any) -> Tensor:
        if not isinstance(step, _Step):
            inputs.append(k.new_input(array_type((), step)))
            return inputs[-1]
        result: Tensor = step.primitive.lower(
            k, array_type((), step.dtype), *map(lowered, step.operands), **dict(step.params)
        )
        result.factors = None  # One at a time, a product would be rounded before it is added.
        return result

    formula = lowered(step)

    def value(loads: Sequence[Expr]) -> Expr:
        given = dict(zip(inputs, loads, strict=True))
        rewriter = scalar.Rewriter(
            "read", lambda read: given.get(read.attribute) or rewriter.rewrite(read.attribute.body)
        )
        return rewriter.rewrite(formula[()])

    return make(cpu.sized.Element(value, [x.dtype for x in inputs], formula.dtype), *options)
