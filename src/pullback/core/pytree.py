"""Pytrees: nested containers taken apart into a list of leaves and a structure.

Every transformation passes through here. `tree_registry` knows the node types, `treedef` the structures,
`tree_keys` the paths, and `tree_codegen` specialises flattening to one structure.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pullback.core.tree_keys import Path, keystr
from pullback.core.tree_registry import (
    DICT,
    LEAF_TYPES,
    LIST,
    NONE,
    TUPLE,
    Partial,
    kind_of,
    register_pytree_node,
    sorted_keys,
)
from pullback.core.treedef import (
    LEAF,
    Mismatch,
    PyTreeDef,
    Structure,
    count_leaves,
    join,
    make_node,
    matching_children,
)

__all__ = [
    "IsLeaf",
    "Partial",
    "PyTreeDef",
    "broadcast_prefix",
    "keystr",
    "register_pytree_node",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_structure",
    "tree_unflatten",
    "treedef_is_leaf",
    "treedef_tuple",
]

IsLeaf = Callable[[Any], bool] | None

_NONE_NODE = (NONE, None)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Return the leaves of `tree` from left to right, and its structure.

    A subtree for which `is_leaf` is true counts as one leaf.
    """
    if type(tree) in LEAF_TYPES and is_leaf is None:
        return [tree], LEAF
    leaves: list[Any] = []
    structure = _flatten(tree, leaves, is_leaf)
    return leaves, PyTreeDef(structure, len(leaves))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Build the tree that has the structure `treedef` and these leaves."""
    if type(treedef) is not PyTreeDef:
        raise TypeError(
            f"tree_unflatten takes the structure first and the leaves second, but its first argument is a "
            f"{type(treedef).__name__}, not a PyTreeDef."
        )
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """Return the leaves of `tree` from left to right."""
    leaves: list[Any] = []
    _flatten(tree, leaves, is_leaf)
    return leaves


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """Return the structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Replace each leaf of `tree` by `f(leaf, *others)`, where `others` stand at its place in `rest`."""
    leaves, treedef = tree_flatten(tree, is_leaf)
    if not rest:
        return treedef.unflatten([f(leaf) for leaf in leaves])
    rows = zip(leaves, *[treedef.flatten_up_to(other) for other in rest], strict=True)
    return treedef.unflatten([f(*row) for row in rows])


def tree_flatten_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[Path, Any]], PyTreeDef]:
    """Return a `(path, leaf)` pair for each leaf, and the structure.

    With `is_leaf_takes_path`, the predicate is called as `is_leaf(path, subtree)`.
    """
    stops_at = is_leaf if is_leaf is None or is_leaf_takes_path else lambda _, subtree: is_leaf(subtree)
    pairs: list[tuple[Path, Any]] = []
    structure = _flatten_with_path(tree, (), pairs, stops_at)
    return pairs, PyTreeDef(structure, len(pairs))


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """Return the structure of a tuple whose items have these structures."""
    return join(TUPLE, None, treedefs)


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Tell whether the root has no children. As in JAX, that holds for None and empty containers too."""
    return treedef.structure is None or len(treedef.structure) == 2


def broadcast_prefix(prefix: Any, treedef: PyTreeDef, is_leaf: IsLeaf = None) -> list[Any]:
    """Return, for each leaf of `treedef`, the leaf of `prefix` that stands at or above it."""
    values: list[Any] = []
    try:
        _broadcast(prefix, treedef.structure, values, is_leaf)
    except Mismatch as mismatch:
        raise ValueError(
            f"The prefix does not fit the pytree at {mismatch.place()}: the prefix has "
            f"{mismatch.describe_value()} where the tree has {mismatch.describe_node()}.\n"
            "A prefix has the same containers as the tree, and may have one leaf in place of any subtree."
        ) from None
    return values


def _flatten(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> Structure:
    if is_leaf is not None and is_leaf(tree):
        leaves.append(tree)
        return None
    cls = type(tree)
    parts: list[Any]
    if cls is tuple:
        parts, children = [TUPLE, None], tree
    elif cls is dict:
        keys = sorted_keys(tree)
        parts, children = [DICT, keys], []
        for key in keys:
            children.append(tree[key])
    elif cls is list:
        parts, children = [LIST, None], tree
    elif tree is None:
        return _NONE_NODE
    elif (kind := kind_of(cls)) is not None:
        children, data = kind.split(tree)
        parts = [kind, data]
    else:
        leaves.append(tree)
        return None
    for child in children:
        if type(child) in LEAF_TYPES and is_leaf is None:  # Saves a call for each leaf.
            leaves.append(child)
            parts.append(None)
        else:
            parts.append(_flatten(child, leaves, is_leaf))
    return tuple(parts) if cls is tuple or cls is dict else make_node(parts)


def _flatten_with_path(
    tree: Any, path: Path, pairs: list[tuple[Path, Any]], is_leaf: Callable[[Path, Any], bool] | None
) -> Structure:
    if (is_leaf is not None and is_leaf(path, tree)) or (kind := kind_of(type(tree))) is None:
        pairs.append((path, tree))
        return None
    keyed_children, data = kind.split_with_keys(tree)
    parts = [kind, data]
    for key, child in keyed_children:
        parts.append(_flatten_with_path(child, (*path, key), pairs, is_leaf))
    return make_node(parts)


def _broadcast(prefix: Any, structure: Structure, values: list[Any], is_leaf: IsLeaf) -> None:
    if (is_leaf is not None and is_leaf(prefix)) or kind_of(type(prefix)) is None:
        values += [prefix] * count_leaves(structure)
        return
    if structure is None:
        raise Mismatch(structure, prefix)
    for index, child in enumerate(matching_children(structure, prefix)):
        try:
            _broadcast(child, structure[index + 2], values, is_leaf)
        except Mismatch as mismatch:
            mismatch.inside(prefix, index)
            raise
