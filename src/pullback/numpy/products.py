"""Products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, Value
from pullback.lax.products import PrecisionLike, product_params
from pullback.numpy import arithmetic, joining, shapes
from pullback.numpy.arguments import as_axes, reject_out, static_integer
from pullback.numpy.promotion import broadcast_shapes, promote_dtypes
from pullback.numpy.replay import replayed
from pullback.primitives.dot import dot_general_p
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import broadcast_to, full, reshape, transpose

__all__ = [
    "cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat",
]  # fmt: skip

_NO_AXES: tuple[Shape, Shape] = ((), ())


def _factors(name: str, a: Any, b: Any) -> Sequence[Array]:
    if isinstance(a, Value) and isinstance(b, Value) and a.aval.dtype is b.aval.dtype:
        return a, b  # type: ignore[return-value]
    return promote_dtypes(name, a, b)


def contract(
    name: str, x: Array, y: Array, numbers: Any, precision: PrecisionLike = None, dtype: Any = None
) -> Array:
    """Apply `dot_general` to operands of one dtype, with the options of the function `name`."""
    if precision is None and dtype is None:
        return dot_general_p.apply(
            x, y, dimension_numbers=numbers, precision=None, preferred_element_type=x.aval.dtype
        )
    params = product_params(name, precision, x.dtype if dtype is None else dtype)
    if x.dtype in dtypes.INEXACT and params["preferred_element_type"] not in dtypes.INEXACT:
        return convert(contract(name, x, y, numbers, precision), params["preferred_element_type"])
    product = dot_general_p.apply(x, y, dimension_numbers=numbers, **params)
    return product if dtype is None else convert(product, product.dtype)


@replayed
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one."""
    x, y = _factors("dot", a, b)
    left, right = x.aval.ndim, y.aval.ndim
    summed = ((left - 1,), (max(right - 2, 0),)) if left and right else _NO_AXES
    return contract("dot", x, y, (summed, _NO_AXES), precision, preferred_element_type)


def _stacked_product(name: str, x: Array, y: Array, precision: PrecisionLike, dtype: Any) -> Array:
    """Multiply stacks of matrices. An axis that only one stack has is a free one, and is not copied."""
    x_stack, y_stack = x.shape[:-2], y.shape[:-2]
    rank = len(broadcast_shapes(x_stack, y_stack))
    x_sizes, y_sizes = ((1,) * (rank - len(stack)) + stack for stack in (x_stack, y_stack))
    shared = [at for at in range(rank) if x_sizes[at] == y_sizes[at]]
    x_own = [at for at in range(rank) if at not in shared and y_sizes[at] == 1]
    y_own = [at for at in range(rank) if at not in shared and x_sizes[at] == 1]
    x_kept, y_kept = sorted(shared + x_own), sorted(shared + y_own)
    x = reshape(x, (*[x_sizes[at] for at in x_kept], *x.shape[-2:]))
    y = reshape(y, (*[y_sizes[at] for at in y_kept], *y.shape[-2:]))
    batch = tuple(map(x_kept.index, shared)), tuple(map(y_kept.index, shared))
    product = contract(name, x, y, (((x.ndim - 1,), (y.ndim - 2,)), batch), precision, dtype)
    axes = [*shared, *x_own, rank, *y_own, rank + 1]
    return transpose(product, [axes.index(at) for at in range(rank + 2)])


@replayed
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Multiply matrices, or stacks of them, which are broadcast. A vector counts as a row or a column."""
    x, y = _factors("matmul", a, b)
    left, right = x.aval.ndim, y.aval.ndim
    if not left or not right:
        raise ValueError(f"matmul needs operands with at least one axis, got {x.aval} and {y.aval}. Use `*`.")
    if right > 2 and left > 1:
        return _stacked_product("matmul", x, y, precision, preferred_element_type)
    numbers = ((left - 1,), (right - 2 if right > 1 else 0,)), _NO_AXES
    return contract("matmul", x, y, numbers, precision, preferred_element_type)


def _require_axes(name: str, x: Array, count: int) -> None:
    if x.ndim < count:
        raise ValueError(f"{name}: {x.aval} has too few axes; it needs at least {count}.")


def _require_equal(name: str, left: int, right: int) -> None:
    if left != right:
        raise ValueError(f"{name}: the axes to be summed have sizes {left} and {right}, which must be equal.")


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Multiply stacks of matrices by stacks of vectors."""
    matrix, vector = _factors("matvec", x1, x2)
    _require_axes("matvec", matrix, 2)
    _require_axes("matvec", vector, 1)
    _require_equal("matvec", matrix.shape[-1], vector.shape[-1])
    return shapes.squeeze(matmul(matrix, shapes.expand_dims(vector, -1)), -1)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Multiply stacks of vectors, conjugated, by stacks of matrices."""
    vector, matrix = _factors("vecmat", x1, x2)
    _require_axes("vecmat", vector, 1)
    _require_axes("vecmat", matrix, 2)
    _require_equal("vecmat", vector.shape[-1], matrix.shape[-2])
    return shapes.squeeze(matmul(shapes.expand_dims(arithmetic.conjugate(vector), -2), matrix), -2)


@replayed
def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None, preferred_element_type: Any = None
) -> Array:
    """Return the inner product of two flattened arrays, the first conjugated."""
    x, y = _factors("vdot", a, b)
    if x.shape != y.shape:
        x, y = shapes.ravel(x), shapes.ravel(y)
    axes = tuple(range(x.ndim))
    return contract(
        "vdot", arithmetic.conjugate(x), y, ((axes, axes), _NO_AXES), precision, preferred_element_type
    )


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
) -> Array:
    """Return inner products along an axis, the first operand conjugated. The other axes are broadcast."""
    x, y = (shapes.moveaxis(z, axis, -1) for z in _factors("vecdot", x1, x2))
    _require_equal("vecdot", x.shape[-1], y.shape[-1])
    shape = broadcast_shapes(x.shape, y.shape)
    batch, summed = tuple(range(len(shape) - 1)), (len(shape) - 1,)
    x, y = broadcast_to(arithmetic.conjugate(x), shape), broadcast_to(y, shape)
    return contract("vecdot", x, y, ((summed, summed), (batch, batch)), precision, preferred_element_type)


@replayed
def inner(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None, preferred_element_type: Any = None
) -> Array:
    """Sum products over the last axes of both operands."""
    x, y = _factors("inner", a, b)
    summed = ((x.ndim - 1,), (y.ndim - 1,)) if x.ndim and y.ndim else _NO_AXES
    return contract("inner", x, y, (summed, _NO_AXES), precision, preferred_element_type)


@replayed
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Sum products over a number of last axes of `a` and first axes of `b`, or over two lists of axes."""
    x, y = _factors("tensordot", a, b)
    if not isinstance(axes, list | tuple):
        count = static_integer("tensordot", "axes", axes)
        if not 0 <= count <= min(x.ndim, y.ndim):
            raise TypeError(f"tensordot: {x.aval} and {y.aval} do not both have {count} axes to sum over.")
        axes = range(x.ndim - count, x.ndim), range(count)
    summed = [as_axes("tensordot", given, z.ndim) for given, z in zip(axes, (x, y))]
    if len(axes) != 2 or len(summed[0]) != len(summed[1]):
        raise TypeError(f"tensordot: axes must be a number or two lists of equal length, got {axes}.")
    return contract("tensordot", x, y, (tuple(summed), _NO_AXES), precision, preferred_element_type)


@replayed
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """Return the matrix of products of the elements of two flattened arrays."""
    reject_out("outer", out)
    x, y = _factors("outer", a, b)
    return reshape(x, (x.size, 1)) * reshape(y, (1, y.size))


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the Kronecker product: a copy of `b` scaled by each element of `a`."""
    x, y = _factors("kron", a, b)
    rank = max(x.ndim, y.ndim)
    outer_sizes, inner_sizes = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))
    x = reshape(x, [size for length in outer_sizes for size in (length, 1)])
    y = reshape(y, [size for length in inner_sizes for size in (1, length)])
    return reshape(x * y, [blocks * length for blocks, length in zip(outer_sizes, inner_sizes)])


@replayed
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """Return the cross product of vectors of 3 or 2 components. That of two plane vectors is a scalar."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = _factors("cross", a, b)
    u, v = joining.unstack(x, axis=axisa), joining.unstack(y, axis=axisb)
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: vectors must have 2 or 3 components, got {len(u)} and {len(v)}.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = ((*w, full(w[0].aval, 0))[:3] for w in (u, v))
    return joining.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
