"""The checks that all samplers make of their arguments. `name` is the function that the user called."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import KEY, UINT32, DType
from pullback.core.types import Shape, as_shape
from pullback.core.values import Array, Value, as_array, typeof
from pullback.numpy.promotion import as_operand, broadcast_shapes
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import broadcast_to
from pullback.transforms.jit import jit

# (key, shape, dtype, *parameters) -> samples, for arguments that are checked already.
Draw = Callable[..., Array]

MODES = ("low", "high", "highest")
_KINDS = {
    dtypes.FLOATING: "a float",
    dtypes.INEXACT: "a float or complex",
    dtypes.UNSIGNED: "an unsigned int",
    dtypes.INTEGER: "an int",
}
_DEFAULTS = {dtypes.UNSIGNED: dtypes.UINT64, dtypes.INTEGER: dtypes.INT64}


def checked_keys(name: str, keys: Any) -> Array:
    """Return an array of typed keys, or of raw ones: pairs of uint32 along the last axis."""
    if isinstance(keys, Value | np.ndarray):
        x = as_array(keys)
        if x.dtype is KEY or (keys.dtype == UINT32 and x.shape[-1:] == (2,)):
            return x
        found = f"an array of type {x.aval}"
    else:
        found = f"a value of type {type(keys).__name__}"
    raise TypeError(
        f"{name} needs a PRNG key (typed, or raw as uint32[2]), but got {found}. "
        "Make one from an integer with jax.random.key(seed)."
    )


def single_key(name: str, key: Any) -> Array:
    """Return one key, typed or raw."""
    if type(key) is Array and key.aval.dtype is KEY and not key.aval.shape:
        return key
    x = checked_keys(name, key)
    if x.ndim != (0 if x.dtype is KEY else 1):
        raise ValueError(
            f"{name} accepts a single key, but was given a key array of shape {x.shape}. "
            "Index the array for one key, or use jax.vmap to draw with each."
        )
    return x


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) <= len(shape) and all(size in (1, goal) for size, goal in zip(own[::-1], shape[::-1]))


def sample_shape(name: str, shape: Any, *parameters: Shape) -> Shape:
    """Return the shape of a draw with parameters of the given shapes. None asks for the least that fits."""
    if shape is None:
        return broadcast_shapes(*parameters)
    # An ordinary shape is recognised here because `as_shape` costs as much as a small draw.
    if type(shape) is not tuple or [size for size in shape if type(size) is not int or size < 0]:
        shape = as_shape(shape)
        if any(size < 0 for size in shape):
            raise ValueError(f"{name}: the shape {shape} has a negative size. Sizes must be 0 or more.")
    if any(parameters) and not all(_broadcasts(own, shape) for own in parameters):
        raise ValueError(
            f"{name}: parameters of shapes {', '.join(map(str, parameters))} do not broadcast to the "
            f"requested shape {shape}. Pass a shape that ends in {broadcast_shapes(*parameters)}."
        )
    return shape  # type: ignore[no-any-return]


def sample_dtype(name: str, dtype: Any, accepted: frozenset[DType] = dtypes.FLOATING) -> DType:
    """Return the dtype of a draw. None asks for the default width."""
    if dtype is None:
        return dtypes.narrow(_DEFAULTS.get(accepted, dtypes.FLOAT64))
    dtype = dtypes.requested_dtype(dtype, name)
    if dtype not in accepted:
        raise ValueError(
            f"dtype argument to `{name}` must be {_KINDS[accepted]} dtype, got {dtype}. "
            "Convert the result with astype if you need another."
        )
    return dtype


def parameter(name: str, value: Any, position: int) -> Any:
    """Return a parameter of a distribution as an array, or as the Python number that it is."""
    return value if type(value) in dtypes.PYTHON_SCALARS else as_operand(name, value, position)


def shapes_of(*parameters: Any) -> Sequence[Shape]:
    """Return the shapes of what `parameter` gave."""
    return [() if type(value) in dtypes.PYTHON_SCALARS else typeof(value).shape for value in parameters]


def fitted(value: Any, dtype: DType, rank: int) -> Array:
    """Return a parameter with `dtype`, ready to meet a draw of `rank` axes without rank promotion."""
    x = convert(as_array(value), dtype)
    return broadcast_to(x, (1,) * (rank - x.ndim) + x.shape) if x.ndim else x


def chosen_mode(name: str, mode: str | None, modes: Collection[str]) -> str:
    """Return the sampling precision, which is "low" unless another is asked for."""
    if mode is not None and mode not in modes:
        raise ValueError(f"{name}: there is no mode {mode!r}. Choose one of {', '.join(map(repr, modes))}.")
    return mode or "low"


def by_method(name: str, method: str, draws: Mapping[str, Draw]) -> Draw:
    """Return the one of `draws` that `method` names."""
    if method not in draws:
        raise ValueError(
            f"{name}: there is no method {method!r}. Choose one of {', '.join(map(repr, draws))}."
        )
    return draws[method]


def compiled(draw: Draw) -> Draw:
    """Return `draw` under `jit`.

    That makes an eager draw a single native loop, and gives it the bits of a draw under the user's `jit`:
    scaling a uniform float is a fused multiply-add, in JAX too.
    """
    jitted: Draw = jit(draw, static_argnums=(1, 2))
    return jitted


def sample(name: str, draw: Draw, key: Any, shape: Any, dtype: DType, *parameters: Any) -> Array:
    """Check the key, the shape and the parameters, which follow the key in the user's call, and draw."""
    if not parameters:
        return draw(single_key(name, key), sample_shape(name, shape), dtype)
    values = [parameter(name, value, position) for position, value in enumerate(parameters, 1)]
    return draw(single_key(name, key), sample_shape(name, shape, *shapes_of(*values)), dtype, *values)
