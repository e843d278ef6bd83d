"""For flax. `_registry`, by which nnx asks which types are pytree nodes, is gone from JAX 0.12.2."""

from collections.abc import Callable
from typing import Any

from pullback.core.pytree import broadcast_prefix, tree_structure
from pullback.core.tree_registry import NODE_KINDS, registered_kind

_registry = NODE_KINDS.keys()


def flatten_one_level(tree: Any) -> tuple[Any, Any]:
    """Return the children and the static data of a node, for orbax. A leaf is a `ValueError`."""
    return registered_kind(type(tree)).split(tree)


def prefix_errors(prefix_tree: Any, full_tree: Any) -> list[Callable[[str], ValueError]]:
    """Return nothing for a true prefix, and otherwise a function from the prefix's name to the error."""
    try:
        broadcast_prefix(prefix_tree, tree_structure(full_tree))
    except ValueError as error:
        before, _, after = str(error).partition(" at ")
        return [lambda name: ValueError(f"{before} at {name}{after.removeprefix('the root')}")]
    return []
