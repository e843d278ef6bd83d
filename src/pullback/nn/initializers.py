"""Functions that draw the first values of a network's weights."""

from collections.abc import Callable, Sequence
from math import erf, exp, expm1, pi, prod, sqrt
from typing import Any, Protocol, runtime_checkable

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape, as_shape, canonical_axis
from pullback.core.values import Array, ArrayLike
from pullback.lax.conversions import convert_element_type, full
from pullback.lax.slicing import dynamic_index_in_dim, dynamic_update_index_in_dim
from pullback.numpy.arithmetic import conjugate
from pullback.numpy.promotion import as_operand
from pullback.primitives.arithmetic import complex_p
from pullback.primitives.base import without
from pullback.primitives.elementary import cos_p, log1p_p, sin_p, sqrt_p
from pullback.primitives.slicing import pad
from pullback.primitives.structure import broadcast_to, moveaxis, reshape
from pullback.random import normals, uniforms
from pullback.random.keys import split
from pullback.transforms.control_flow.loops import fori_loop
from pullback.transforms.jit import jit

_Axes = int | Sequence[int]
_Draw = Callable[[Array, Shape, DType], Array]

# Truncated normal weights stop at this many standard deviations, which leaves them the spreads below.
_CUT = 2
_REAL_SPREAD = sqrt(1 - _CUT * sqrt(2 / pi) * exp(-(_CUT**2) / 2) / erf(_CUT / sqrt(2)))
# The true spread is 1% greater. This is JAX's value, so that a key gives the same weights.
_COMPLEX_SPREAD = 0.95311165


@runtime_checkable
class Initializer(Protocol):
    """A function from a random key, a shape and a dtype to an array of weights."""

    def __call__(self, key: Array, shape: Any, dtype: Any = None, out_sharding: object = None) -> Array: ...


def _initializer(name: str, draw: _Draw, default: Any) -> Initializer:
    def init(key: Array, shape: Any, dtype: Any = default, out_sharding: object = None) -> Array:
        dtype = dtypes.default_float() if dtype is None else dtypes.requested_dtype(dtype, name)
        return draw(key, as_shape(shape), dtype)

    init.__qualname__ = f"{name}.<locals>.init"
    return init


def _scalar(name: str, value: ArrayLike, dtype: DType) -> Array:
    return convert_element_type(value if type(value) in (int, float) else as_operand(name, value), dtype)


def zeros(key: Array, shape: Any, dtype: Any = None, out_sharding: object = None) -> Array:
    """Return zeros, whatever the key."""
    return full(shape, 0, dtypes.default_float() if dtype is None else dtype)


def ones(key: Array, shape: Any, dtype: Any = None, out_sharding: object = None) -> Array:
    """Return ones, whatever the key."""
    return full(shape, 1, dtypes.default_float() if dtype is None else dtype)


def constant(value: ArrayLike, dtype: Any = None) -> Initializer:
    """Return the initializer that broadcasts `value`."""

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        return broadcast_to(_scalar("constant", value, dtype), shape)

    return _initializer("constant", draw, dtype)


def _scaled(name: str, draw: _Draw, scale: ArrayLike, default: Any) -> Initializer:
    def scaled(key: Array, shape: Shape, dtype: DType) -> Array:
        return draw(key, shape, dtype) * _scalar(name, scale, dtype)

    return _initializer(name, scaled, default)


def uniform(scale: ArrayLike = 1e-2, dtype: Any = None) -> Initializer:
    """Return the initializer that draws uniformly from 0 up to `scale`."""
    return _scaled("uniform", uniforms.uniform, scale, dtype)


def normal(stddev: ArrayLike = 1e-2, dtype: Any = None) -> Initializer:
    """Return the initializer that draws from a normal distribution about 0."""
    return _scaled("normal", normals.normal, stddev, dtype)


def truncated_normal(
    stddev: ArrayLike = 1e-2, dtype: Any = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """Return the initializer that scales by `stddev` a standard normal number between `lower` and `upper`."""

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        return normals.truncated_normal(key, lower, upper, shape, dtype)

    return _scaled("truncated_normal", draw, stddev, dtype)


def _circular(key: Array, shape: Shape, dtype: DType, squared_radius: Callable[[Array], Array]) -> Array:
    """Draw complex numbers of uniform phase. `squared_radius` is the quantile function of `abs(z) ** 2`."""
    quantile, turn = (uniforms.uniform(part, shape, dtypes.real_dtype(dtype)) for part in split(key))
    radius, angle = sqrt_p.apply(squared_radius(quantile)), 2 * pi * turn
    return complex_p.apply(radius * cos_p.apply(angle), radius * sin_p.apply(angle))


def _cut_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    if dtype in dtypes.COMPLEX:
        return _circular(key, shape, dtype, lambda quantile: -log1p_p.apply(quantile * expm1(-(_CUT**2))))
    return normals.truncated_normal(key, -_CUT, _CUT, shape, dtype)


def _centred_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    if dtype in dtypes.COMPLEX:
        return _circular(key, shape, dtype, lambda quantile: 2 * quantile)
    return uniforms.uniform(key, shape, dtype, -1)


def _stretch(distribution: str, variance: Array) -> Array:
    """Return the factor that gives a distribution's draws `variance`."""
    is_complex = variance.dtype in dtypes.COMPLEX
    if distribution == "truncated_normal":
        return sqrt_p.apply(variance) / (_COMPLEX_SPREAD if is_complex else _REAL_SPREAD)
    return sqrt_p.apply(3 * variance if distribution == "uniform" and not is_complex else variance)


_DISTRIBUTIONS: dict[str, _Draw] = {
    "truncated_normal": _cut_normal,
    "normal": normals.normal,
    "uniform": _centred_uniform,
}
_MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: (fan_in * fan_out) ** 0.5,
}


def _fans(shape: Shape, *roles: _Axes) -> tuple[float, float]:
    """Return how many inputs feed one output, and how many outputs one input feeds."""
    groups = [role if isinstance(role, Sequence) else [role] for role in roles]
    if not all(-len(shape) <= axis < len(shape) for group in groups for axis in group):
        raise ValueError(
            f"variance_scaling: weights of shape {shape} lack one of the axes in_axis={roles[0]}, "
            f"out_axis={roles[1]} and batch_axis={roles[2]}. Name axes that they have."
        )
    inputs, outputs, batch = (prod(shape[axis] for axis in group) for group in groups)
    return prod(shape) / (outputs * batch), prod(shape) / (inputs * batch)


def variance_scaling(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: Any = None,
) -> Initializer:
    """Return the initializer whose weights have mean 0 and variance `scale / fan`.

    `mode` is "fan_in", "fan_out", "fan_avg" or "fan_geo_avg", and `distribution` is "truncated_normal",
    "normal" or "uniform". Axes that no argument names, such as a kernel's spatial ones, count in both fans.
    """
    for role, choice, known in (("mode", mode, _MODES), ("distribution", distribution, _DISTRIBUTIONS)):
        if choice not in known:
            raise ValueError(f"variance_scaling: invalid {role} {choice!r}. Pass one of {list(known)}.")

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        weights = _DISTRIBUTIONS[distribution](key, shape, dtype)
        if not weights.size:
            return weights
        fan = _MODES[mode](*_fans(shape, in_axis, out_axis, batch_axis))
        # In float16 the variance of a wide layer would underflow, though its root does not.
        working = dtypes.FLOAT32 if dtype is dtypes.FLOAT16 else dtype
        stretch = _stretch(distribution, _scalar("variance_scaling", scale / fan, working))
        return weights * convert_element_type(stretch, dtype)

    return _initializer("variance_scaling", draw, dtype)


def _preset(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def preset(
        in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: Any = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"Return `variance_scaling({scale}, {mode!r}, {distribution!r})`."
    return preset


glorot_normal = xavier_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform")
he_normal = kaiming_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform")


@jit
def _orthonormalized(vectors: Array) -> Array:
    """Return the Gram-Schmidt basis of independent rows. That of normal vectors is uniformly distributed."""

    def add_row(number: Array, basis: Array) -> Array:
        row = dynamic_index_in_dim(vectors, number, keepdims=False)
        # One projection leaves an error that grows with the condition number; a second removes it.
        for _ in range(2):
            row = row - conjugate(basis @ conjugate(row)) @ basis
        return dynamic_update_index_in_dim(basis, row / sqrt_p.apply(conjugate(row) @ row), number, 0)

    return fori_loop(0, vectors.shape[0], add_row, full(vectors.shape, 0, vectors.dtype))  # type: ignore[no-any-return]


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Return the initializer that draws `scale` times a matrix with orthonormal columns, or rows if fewer.

    The columns lie along `column_axis`, and the other axes together number the rows.
    """

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(f"orthogonal: the shape {shape} is no matrix. Give at least 2 axes.")
        if 0 in shape:
            return full(shape, 0, dtype)
        axis = canonical_axis(column_axis, len(shape))
        rows, columns = without(shape, [axis]), shape[axis]
        working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
        tall = normals.normal(key, sorted((prod(rows), columns), reverse=True), working)
        basis = convert_element_type(_orthonormalized(tall.T), dtype)
        matrix = basis if prod(rows) < columns else basis.T
        return moveaxis(reshape(matrix, (*rows, columns)), len(rows), axis)

    return _scaled("orthogonal", draw, scale, dtype)


def delta_orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Return the initializer of kernels that are zero but for an orthogonal matrix at the centre."""

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) not in (3, 4, 5) or shape[-2] > shape[-1]:
            raise ValueError(
                f"delta_orthogonal: cannot fill the shape {shape}. Give 1 to 3 spatial axes, then the "
                "inputs, then at least as many outputs."
            )
        space, features = shape[:-2], shape[-2:]
        centre = reshape(orthogonal(scale, column_axis)(key, features, dtype), (1,) * len(space) + features)
        return pad(centre, 0, [((size - 1) // 2, size // 2, 0) for size in space] + [(0, 0, 0)] * 2)

    return _initializer("delta_orthogonal", draw, dtype)
