"""Checks of the arguments that are not arrays: axes, sizes and options."""

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

from pullback.core.dimensions import Dimension
from pullback.core.tracing import ambient, concrete_or_error
from pullback.core.types import Shape, as_shape

Axes: TypeAlias = int | Iterable[int] | None


def is_eager() -> bool:
    """Tell whether no transformation is running, so that an exact operation may go straight to NumPy."""
    return ambient.trace is ambient.eager


def static_integer(name: str, parameter: str, value: Any) -> int:
    """Return an argument that decides a shape, and so cannot be traced."""
    if type(value) in (int, Dimension):
        return value  # type: ignore[no-any-return]
    known = concrete_or_error(None, value, f"the argument {parameter} of jnp.{name}")
    try:
        return operator.index(known)
    except TypeError as error:
        remedy = (
            f"To compare two arrays element by element, use jnp.{name}imum"
            if name in ("max", "min")
            else "Convert it with int()"
        )
        raise TypeError(f"{error}\n{name}: the argument {parameter} must be an integer. {remedy}.") from None


def static_integers(name: str, parameter: str, values: Any) -> tuple[int, ...]:
    """Like `static_integer`, for one or a sequence of them."""
    several = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    return tuple([static_integer(name, parameter, value) for value in (values if several else (values,))])


def as_axis(name: str, axis: Any, ndim: int) -> int:
    """Return one axis, counted from the front."""
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    axis = static_integer(name, "axis", axis)
    if not -ndim <= axis < ndim:
        # This class is both a ValueError and an IndexError, and JAX raises now one, now the other.
        error = AxisError(axis, ndim, name)
        error.add_note(
            "Axes count from 0, and from -1 at the end. Under vmap, the batch axis does not count."
        )
        raise error
    return int(axis % ndim)


def as_axes(name: str, axis: Axes, ndim: int) -> Shape:
    """Return distinct axes, counted from the front. None stands for all of them."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (as_axis(name, axis, ndim),)
    axes = tuple([as_axis(name, one, ndim) for one in static_integers(name, "axis", axis)])
    if len(set(axes)) != len(axes):
        raise ValueError(f"{name}: duplicate value in 'axis': {axis}. Name each axis once.")
    return axes


def new_shape(name: str, shape: Any) -> Shape:
    """Return the shape of an array that is to be made."""
    sizes = (shape,) if type(shape) is int else as_shape(shape)
    for size in sizes:
        if size < 0:
            raise TypeError(f"{name}: the shape {sizes} has a negative size. Sizes start at 0.")
    return sizes


def reject_out(name: str, out: object) -> None:
    """Raise if NumPy's `out` argument is given."""
    if out is not None:
        raise NotImplementedError(
            f"The 'out' argument to jnp.{name} is not supported, as arrays are immutable. Use the result."
        )
