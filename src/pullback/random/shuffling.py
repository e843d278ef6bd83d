"""Random orders, and draws from a given population."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, smaller
from pullback.core.tracing import concrete_or_error
from pullback.core.types import Shape, array_type, canonical_axis
from pullback.core.values import Array, ArrayLike
from pullback.numpy.indexing_functions import take
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.primitives.elementary import log_p
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.sorting import searchsorted_p, sort, top_k_p
from pullback.primitives.structure import full, iota, reshape
from pullback.random.arguments import MODES, chosen_mode, sample_shape, single_key
from pullback.random.continuous import gumbel_draw
from pullback.random.discrete import randint
from pullback.random.streams import random_bits, subkeys
from pullback.random.uniforms import unit_floats
from pullback.transforms.control_flow import cond
from pullback.transforms.jit import jit

# The least size that takes each round of a shuffle. A size takes ceil(3 log(size) / log(2**32 - 1)) of them.
_ROUND_SIZES = (2, 1626, 2_642_246, 2**32)


@partial(jit, static_argnums=2)
def _shuffled(key: Array, x: Array, axis: int) -> Array:
    """Sort by random words, in as many rounds as make a tie in all of them unlikely: size**3 outcomes."""

    def reordered(key: Array, x: Array) -> Array:
        return sort([random_bits(key, x.shape, dtypes.UINT32), x], axis)[1]

    for least in _ROUND_SIZES:
        if at_most(x.size + 1, least):
            break
        key, round_key = subkeys(key, 2)
        if at_most(least, x.size):
            x = reordered(round_key, x)
        else:
            x = cond(smaller(x.size // least, 1), reordered, lambda _, x: x, round_key, x)
    return x


@partial(jit, static_argnums=(1, 2, 3))
def _weighted(key: Array, shape: Shape, replace: bool, mode: str, p: Array) -> Array:
    if replace:
        totals = p.cumsum()
        # The targets are above 0, so a leading element without weight is never drawn.
        return searchsorted_p.apply(totals, totals[-1] * (1 - unit_floats(key, shape, p.dtype)), side="left")
    scores = gumbel_draw(key, p.shape, p.dtype, mode) + log_p.apply(p)
    return reshape(top_k_p.bind(scores, k=prod(shape), axis=0, is_stable=True)[1], shape)


def _count(name: str, given: Any, x: Array) -> int:
    if is_symbolic(given):
        return larger(0, given)
    if x.dtype not in dtypes.INTEGER:
        raise TypeError(f"{name}: the population must be an integer or at least 1-dimensional, got {x.aval}.")
    return max(0, concrete_or_error(int, x, f"the size of the population in jax.random.{name}"))


def _order(key: Array, count: int) -> Array:
    return _shuffled(key, iota(dtypes.default_int(), (count,), 0), 0)  # type: ignore[no-any-return]


def permutation(
    key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False, *, out_sharding: object = None
) -> Array:
    """Return the integers below `x`, or the slices of `x` along an axis, in random order.

    If `independent`, each lane along the axis gets an order of its own.
    """
    key, population = single_key("permutation", key), as_operand("permutation", x, 1)
    axis = canonical_axis(axis, population.ndim or 1)
    if not population.ndim:
        return _order(key, _count("permutation", x, population))
    if independent or population.ndim == 1:
        return _shuffled(key, population, axis)  # type: ignore[no-any-return]
    return take(population, _order(key, population.shape[axis]), axis, mode="clip", unique_indices=True)


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draw integers below `a`, or slices of `a` along an axis, in proportion to the weights `p` if given."""
    key, population = single_key("choice", key), as_operand("choice", a, 1)
    if isinstance(shape, int | np.integer):
        raise TypeError(f"choice: the shape must be a sequence, got {shape}. Write ({shape},).")
    shape, axis = sample_shape("choice", shape), canonical_axis(axis, population.ndim or 1)
    count, draws = population.shape[axis] if population.ndim else _count("choice", a, population), prod(shape)
    if draws == 0:
        return full(
            array_type((*population.shape[:axis], *shape, *population.shape[axis + 1 :]), population.dtype), 0
        )
    if count == 0:
        raise ValueError("choice: a must be greater than 0, or not empty, unless no samples are taken.")
    if not replace and draws > count:
        raise ValueError(
            f"choice: Cannot take a larger sample ({draws}) than population ({count}) when replace=False."
        )
    if p is not None:
        weights = as_inexact("choice", p)
        if weights.shape != (count,):
            raise ValueError(f"choice: p must be None or a vector of {count} weights, got {weights.aval}.")
        positions = _weighted(key, shape, bool(replace), chosen_mode("choice", mode, MODES), weights)
    elif replace:
        positions = randint(key, shape, 0, count)
    else:
        positions = reshape(slice_in_dim(_order(key, count), 0, draws), shape)
    if population.ndim:
        return take(population, positions, axis, mode="clip")
    return convert(positions, dtypes.default_int())
