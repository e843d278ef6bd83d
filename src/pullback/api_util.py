"""Helpers for libraries that write transformations of their own."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pullback.core.jaxpr import DebugInfo
from pullback.core.pytree import PyTreeDef, broadcast_prefix, tree_flatten
from pullback.extend.linear_util import Store, transformation_with_aux2
from pullback.transforms.arguments import Function, argument_names, name_of
from pullback.transforms.arguments import abstract_value as shaped_abstractify

__all__ = ["debug_info", "flatten_axes", "flatten_fun", "flatten_fun_nokwargs", "shaped_abstractify"]


def debug_info(
    traced_for: str,
    fun: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    static_argnums: Sequence[int] = (),
    static_argnames: Sequence[str] = (),
) -> DebugInfo:
    """Return the names by which errors refer to `fun` and to the leaves of its traced arguments."""
    static = {position % len(args) for position in static_argnums if -len(args) <= position < len(args)}
    traced = (
        tuple([None if position in static else arg for position, arg in enumerate(args)]),
        {name: arg for name, arg in kwargs.items() if name not in static_argnames},
    )
    return DebugInfo(traced_for, name_of(fun), partial(argument_names, fun, tree_flatten(traced)[1]))


def _stored_flat(store: Store, result: Any) -> list[Any]:
    leaves, out_tree = tree_flatten(result)
    store.store(out_tree)
    return leaves


@transformation_with_aux2
def flatten_fun(function: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """Take the leaves of `(args, kwargs)`, return those of the result, and store its structure."""
    args, kwargs = in_tree.unflatten(leaves)
    return _stored_flat(store, function(*args, **kwargs))


@transformation_with_aux2
def flatten_fun_nokwargs(function: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """Like `flatten_fun`, where `in_tree` is the structure of the positional arguments."""
    return _stored_flat(store, function(*in_tree.unflatten(leaves)))


def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any) -> list[Any]:
    """Return an axis or None for each leaf of `treedef`, given a prefix of that tree."""
    try:
        return broadcast_prefix(axis_tree, treedef, is_leaf=lambda axis: axis is None)
    except ValueError as error:
        raise ValueError(f"{name} specification must be a tree prefix of the value.\n{error}") from None
