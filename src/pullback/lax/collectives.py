"""Operations across the members of a named axis."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.pytree import tree_map
from pullback.core.types import canonical_axis
from pullback.core.values import Array, Value, as_array
from pullback.numpy.promotion import as_operand
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import moveaxis, reduce_sum_p, reshape
from pullback.primitives.varying import vary
from pullback.transforms.collectives import (
    AxisReduction,
    all_gather_p,
    all_to_all_p,
    axis_index_p,
    invariant_p,
    named_axis,
    pmax_p,
    pmin_p,
    ppermute_p,
    psum_invariant_p,
    psum_p,
)

Groups = Sequence[Sequence[int]] | None


def _names(axis_name: Any) -> tuple[Hashable, ...]:
    return tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)


def _tracked(axis_name: Any) -> tuple[Hashable, ...]:
    """Return those of the axes along which types say what varies."""
    return tuple([name for name in _names(axis_name) if named_axis(name).is_tracked])


def _varying(call: str, x: Any, axis_name: Any) -> Array:
    return vary(as_operand(call, x), set(_tracked(axis_name)))


def _invariant(x: Array, axis_name: Any) -> Array:
    """Give a value that all members along the axes have the type that says so."""
    names = _tracked(axis_name)
    return invariant_p.apply(x, axes=names, count=axis_size(names)) if names else x


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """Return `x` as a value that varies along mesh axes, so that its gradient is each device's own."""
    if to != "varying":
        raise NotImplementedError(
            f"pcast: to={to!r} is not supported, only 'varying'. In place of unreduced values, use lax.psum."
        )
    return tree_map(lambda leaf: _varying("pcast", leaf, axis_name), x)


def axis_size(axis_name: Any) -> int:
    """Return the number of members along a named axis, or along several together."""
    return prod(named_axis(name).size for name in _names(axis_name))


def axis_index(axis_name: Any) -> Array:
    """Return this member's position along a named axis, or along several in row-major order."""
    position = None
    for name in _names(axis_name):
        size, own = axis_size(name), _varying("axis_index", axis_index_p.apply(axis_name=name), name)
        position = own if position is None else position * size + own
    return as_array(np.int32(0)) if position is None else position


def _group_table(axis_name: Any, groups: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Return the members of this member's group, and its position among them."""
    size = axis_size(axis_name)
    if (
        sorted(member for group in groups for member in group) != list(range(size))
        or len(set(map(len, groups))) > 1
    ):
        raise ValueError(
            f"axis_index_groups must cover 0 to {size - 1} once, in groups of one size, got {groups}."
        )
    places = np.argsort(np.ravel(groups))
    row, column = (as_array(part)[axis_index(axis_name)] for part in divmod(places, len(groups[0])))
    return as_array(np.array(groups))[row], column


def _gathered(x: Any, axis_name: Any, groups: Groups) -> Array:
    """Return the values of all members of this one's group, stacked."""
    x = everyone = _varying("all_gather", x, axis_name)
    for name in reversed(_names(axis_name)):
        everyone = all_gather_p.apply(everyone, axis_name=name, axis_size=axis_size(name))
    everyone = reshape(everyone, (axis_size(axis_name), *x.shape))
    return everyone if groups is None else everyone[_group_table(axis_name, groups)[0]]


def _group_size(axis_name: Any, groups: Groups) -> int:
    return axis_size(axis_name) if groups is None else len(groups[0])


def _reduced(primitive: AxisReduction, axis_name: Any, groups: Groups, x: Any) -> Any:
    size = _group_size(axis_name, groups)
    if not isinstance(x, Value):  # All members have the same constant, so the result is one too.
        return x * size if primitive is psum_p else x
    result = convert(x, dtypes.INT32) if primitive is psum_p and x.dtype is dtypes.BOOL else x  # type: ignore[arg-type]
    if groups is not None:
        return primitive.reduction.apply(_gathered(result, axis_name, groups), axes=(0,))
    for name in _names(axis_name):
        if primitive is psum_p and _tracked(name):
            result = psum_invariant_p.bind(result, axis_name=name)
        else:
            result = _invariant(primitive.bind(_varying(primitive.name, result, name), axis_name=name), name)
    return result


def _reduction(name: str, primitive: AxisReduction, what: str) -> Callable[..., Any]:
    def reduction(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
        return tree_map(partial(_reduced, primitive, axis_name, axis_index_groups), x)

    reduction.__name__ = reduction.__qualname__ = name
    reduction.__doc__ = f"Return the {what} of `x` over a named axis, or over this member's group in it."
    return reduction


psum = _reduction("psum", psum_p, "sum")
pmax = _reduction("pmax", pmax_p, "maximum")
pmin = _reduction("pmin", pmin_p, "minimum")


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """Return the mean of `x` over a named axis, or over this member's group in it."""
    size = _group_size(axis_name, axis_index_groups)
    return tree_map(lambda total: total / size, psum(x, axis_name, axis_index_groups=axis_index_groups))


def _placed(stacked: Array, axis: int, tiled: bool) -> Array:
    """Move the first axis to `axis`, or with `tiled` merge it into the axis there among the others."""
    axis = canonical_axis(axis, stacked.ndim - tiled)
    moved = moveaxis(stacked, 0, axis)
    return (
        reshape(moved, (*moved.shape[:axis], prod(moved.shape[axis : axis + 2]), *moved.shape[axis + 2 :]))
        if tiled
        else moved
    )


def _in_shares(name: str, x: Any, axis: int, size: int, tiled: bool) -> Array:
    """Undo `_placed`."""
    x = as_operand(name, x)
    axis = canonical_axis(axis, x.ndim)
    if x.shape[axis] % size if tiled else x.shape[axis] != size:
        raise ValueError(
            f"{name}: axis {axis} of {x.aval} must be {'a multiple of' if tiled else 'equal to'} the {size} "
            "members."
        )
    if tiled:
        x = reshape(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))
    return moveaxis(x, axis, 0)


def all_gather(
    x: Any,
    axis_name: Any,
    *,
    axis_index_groups: Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Return the values of `x` in all members, stacked along a new `axis`, or with `tiled` joined on it."""
    if to not in ("varying", "invarying", "reduced"):
        raise ValueError(f"all_gather: `to` must be 'varying', 'invarying' or 'reduced', got {to!r}.")

    def gathered(leaf: Any) -> Array:
        result = _placed(_gathered(leaf, axis_name, axis_index_groups), axis, tiled)
        return result if to == "varying" or axis_index_groups is not None else _invariant(result, axis_name)

    return tree_map(gathered, x)


def _dealt(call: str, x: Any, axis_name: Any, groups: Groups, axis: int, tiled: bool) -> Array:
    """Return the shares along `axis` that the members of this one's group have for it, stacked."""
    shares = _in_shares(call, _varying(call, x, axis_name), axis, _group_size(axis_name, groups), tiled)
    if groups is not None:
        return _gathered(shares, axis_name, groups)[:, _group_table(axis_name, groups)[1]]
    names = _names(axis_name)
    grid = reshape(shares, (*map(axis_size, names), *shares.shape[1:]))
    for at, name in enumerate(names):
        grid = moveaxis(all_to_all_p.apply(moveaxis(grid, at, 0), axis_name=name), 0, at)
    return reshape(grid, shares.shape)


def psum_scatter(
    x: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """Return this member's share, along `scatter_dimension`, of the sum of `x` over a named axis."""

    def scattered(leaf: Any) -> Array:
        terms = _dealt("psum_scatter", leaf, axis_name, axis_index_groups, scatter_dimension, tiled)
        return reduce_sum_p.apply(
            convert(terms, dtypes.INT32) if terms.dtype is dtypes.BOOL else terms, axes=(0,)
        )

    return tree_map(scattered, x)


def all_to_all(
    x: Any,
    axis_name: Any,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """Send each member its share of `x` along `split_axis`, and put those received along `concat_axis`."""

    def exchanged(leaf: Any) -> Array:
        shares = _dealt("all_to_all", leaf, axis_name, axis_index_groups, split_axis, tiled)
        return _placed(shares, concat_axis, tiled)

    return tree_map(exchanged, x)


def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Swap a named axis with an axis of `x`."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Send `x` along each pair (source, destination). A member that receives nothing gets zeros."""
    size = axis_size(axis_name)
    sources = {destination % size: source % size for source, destination in perm}
    if not len(perm) == len(sources) == len(set(sources.values())):
        raise ValueError(f"ppermute: sources and destinations must be unique, got {perm}.")
    if len(names := _names(axis_name)) == 1:
        pairs = tuple(sorted((int(source), int(destination)) for destination, source in sources.items()))
        send = partial(ppermute_p.apply, axis_name=names[0], perm=pairs)
        return tree_map(lambda leaf: send(_varying("ppermute", leaf, axis_name)), x)
    source = as_array(np.array([sources.get(member, -1) for member in range(size)]))[axis_index(axis_name)]
    return tree_map(lambda leaf: select(source >= 0, _gathered(leaf, axis_name, None)[source], 0), x)


def pbroadcast(x: Any, axis_name: Any, source: int) -> Any:
    """Give every member the `x` of the member `source`."""
    if not 0 <= source < axis_size(axis_name):
        raise ValueError(f"pbroadcast: source={source} is not one of the {axis_size(axis_name)} members.")
    return tree_map(lambda leaf: _gathered(leaf, axis_name, None)[source], x)


def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Give member `i` the `x` of member `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(f"pshuffle: `perm` does not represent a permutation: {perm}.")
    return ppermute(x, axis_name, [(source, destination) for destination, source in enumerate(perm)])
