"""Functions over pytrees, and ways to register new node types. `pullback.tree` has shorter names."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from pullback.core.pytree import (
    IsLeaf,
    Partial,
    PyTreeDef,
    broadcast_prefix,
    keystr,
    register_pytree_node,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_structure,
    tree_unflatten,
    treedef_is_leaf,
    treedef_tuple,
)
from pullback.core.tree_keys import DictKey, FlattenedIndexKey, GetAttrKey, Path, SequenceKey
from pullback.core.tree_registry import Flatten, FlattenWithKeys, NodeKind, Unflatten, kind_of

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyEntry",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "default_registry",
    "flatten_one_level",
    "flatten_one_level_with_keys",
    "is_tree_node",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_reduce_associative",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]

KeyEntry = TypeVar("KeyEntry", bound=Hashable)
KeyPath = tuple[KeyEntry, ...]

_Class = TypeVar("_Class", bound=type[Any])
_ABSENT: Any = object()


def tree_leaves_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[Path, Any]]:
    """Return a `(path, leaf)` pair for each leaf."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, with the path of each leaf as the first argument of `f`."""
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    rows = zip(pairs, *map(treedef.flatten_up_to, rest), strict=True)
    return treedef.unflatten([f(*pair, *others) for pair, *others in rows])


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Tell whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = _ABSENT, is_leaf: IsLeaf = None
) -> Any:
    """Fold `function` over the leaves from left to right."""
    start = () if initializer is _ABSENT else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any], tree: Any, *, identity: Any = _ABSENT, is_leaf: IsLeaf = None
) -> Any:
    """Combine the leaves by halves, in logarithmic depth. A tree without leaves gives `identity`."""
    leaves = tree_leaves(tree, is_leaf)

    def combine(start: int, count: int) -> Any:
        half = count // 2
        return operation(combine(start, half), combine(start + half, count - half)) if half else leaves[start]

    if leaves:
        return combine(0, len(leaves))
    if identity is _ABSENT:
        raise TypeError("tree_reduce_associative: the tree has no leaves. Pass identity= as the result then.")
    return identity


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Return a tree shaped like `full_tree`, with each leaf of `prefix_tree` repeated over its subtree."""
    treedef = tree_structure(full_tree)
    return treedef.unflatten(broadcast_prefix(prefix_tree, treedef, is_leaf))


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. An `inner_treedef` of None is read off the first one."""
    if inner_treedef is None:
        if not outer_treedef.num_leaves:
            raise ValueError("tree_transpose: the outer structure has no leaves, so pass inner_treedef too.")
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    leaves, found = tree_flatten(pytree_to_transpose)
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        raise TypeError(
            f"Mismatch in tree_transpose: the tree is {found}, "
            f"but the outer and inner structures make {outer_treedef.compose(inner_treedef)}."
        )
    return inner_treedef.unflatten([outer_treedef.unflatten(leaves[start::width]) for start in range(width)])


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """Return the structures one level below the root."""
    return treedef.children()


def is_tree_node(typ: type) -> bool:
    """Tell whether instances of `typ` are containers rather than leaves."""
    return kind_of(typ) is not None


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Tell whether every item is a leaf."""
    return all((is_leaf is not None and is_leaf(item)) or not is_tree_node(type(item)) for item in iterable)


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Any]:
    """Return the children and the static data of the root."""
    children, data = _root_kind("flatten_one_level", tree).split(tree)
    # Callers compare the children with a literal, so the container is the one that JAX uses.
    return children if tree is None or type(tree) in (tuple, dict) else list(children), data


def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[Any, Any]], Any]:
    """Return the `(key, child)` pairs and the static data of the root."""
    pairs, data = _root_kind("flatten_one_level_with_keys", tree).split_with_keys(tree)
    return tuple(pairs) if tree is None or type(tree) in (tuple, dict) else pairs, data


def _root_kind(caller: str, tree: Any) -> NodeKind:
    kind = kind_of(type(tree))
    if kind is None:
        raise ValueError(f"{caller}: {type(tree)} is a leaf type and has no children. See is_tree_node.")
    return kind


def register_pytree_node_class(cls: _Class) -> _Class:
    """Register a class that has a method `tree_flatten` and a class method `tree_unflatten`."""
    register_pytree_node(cls, lambda node: node.tree_flatten(), cls.tree_unflatten)
    return cls


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: FlattenWithKeys,
    unflatten_func: Unflatten,
    flatten_func: Flatten | None = None,
) -> None:
    """Register a node type whose children have keys. `flatten_func` is a faster way that omits them."""

    def drop_keys(node: Any) -> tuple[list[Any], Any]:
        pairs, data = flatten_with_keys(node)
        return [child for _, child in pairs], data

    register_pytree_node(nodetype, flatten_func or drop_keys, unflatten_func, flatten_with_keys)


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """Register a class that has `tree_flatten_with_keys`, `tree_unflatten` and perhaps `tree_flatten`."""
    without_keys = (lambda node: node.tree_flatten()) if hasattr(cls, "tree_flatten") else None
    register_pytree_with_keys(
        cls, lambda node: node.tree_flatten_with_keys(), cls.tree_unflatten, without_keys
    )
    return cls


def register_static(cls: _Class) -> _Class:
    """Register a class as a node without leaves, so that `jit` specialises on its instances."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Register a class whose constructor takes its attributes as keywords.

    `data_fields` are children, `meta_fields` are static, and `drop_fields` are left to their defaults. For
    a dataclass the first two can be omitted: then the fields with `metadata={"static": True}` are static.
    """
    call = f"register_dataclass({nodetype.__name__})"
    is_dataclass = dataclasses.is_dataclass(nodetype)
    fields = [f for f in dataclasses.fields(nodetype) if f.name not in drop_fields] if is_dataclass else []
    if data_fields is None and meta_fields is None and is_dataclass:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
        data_fields = [field.name for field in fields if field.name not in meta_fields]
    if data_fields is None or meta_fields is None:
        raise TypeError(f"{call}: pass both data_fields and meta_fields or, for a dataclass only, neither.")
    child_names, static_names = tuple(data_fields), tuple(meta_fields)
    if both := set(child_names) & set(static_names):
        raise ValueError(
            f"{call}: {sorted(both)} are in data_fields and in meta_fields. Choose one for each."
        )
    names = child_names + static_names
    if is_dataclass:
        _check_fields(call, set(names), {field.name for field in fields if field.init})
    keys = [GetAttrKey(name) for name in child_names]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [getattr(node, name) for name in child_names]
        return children, tuple([getattr(node, name) for name in static_names])

    def flatten_with_keys(node: Any) -> tuple[Iterable[tuple[Any, Any]], tuple[Any, ...]]:
        children, static = flatten(node)
        return zip(keys, children, strict=True), static

    def unflatten(static: tuple[Any, ...], children: Iterable[Any]) -> Any:
        return nodetype(**dict(zip(names, (*children, *static), strict=True)))

    register_pytree_node(nodetype, flatten, unflatten, flatten_with_keys)
    return nodetype


def _check_fields(call: str, listed: set[str], accepted: set[str]) -> None:
    if missing := accepted - listed:
        raise ValueError(
            f"{call}: the fields {sorted(missing)} would be lost.\n"
            "List each in data_fields, meta_fields or drop_fields."
        )
    if unexpected := listed - accepted:
        raise ValueError(
            f"{call}: {sorted(unexpected)} cannot be passed to the constructor, or are also dropped.\n"
            "Leave them out of data_fields and meta_fields; put a field with init=False in drop_fields."
        )


class _DefaultRegistry:
    """JAX's object view of the registry of node types."""

    flatten = staticmethod(tree_flatten)
    is_node = staticmethod(is_tree_node)
    register_node = staticmethod(register_pytree_node)
    register_dataclass_node = staticmethod(register_dataclass)

    def flatten_with_path(
        self, tree: Any, leaf_predicate: Callable[[Path, Any], bool] | None = None
    ) -> tuple[list[tuple[Path, Any]], PyTreeDef]:
        """Like `tree_flatten_with_path`; the predicate always gets the path."""
        return tree_flatten_with_path(tree, leaf_predicate, is_leaf_takes_path=True)

    def flatten_one_level(self, tree: Any) -> tuple[Iterable[Any], Any] | None:
        """Like the function of this name, but None for a leaf."""
        return flatten_one_level(tree) if is_tree_node(type(tree)) else None

    def flatten_one_level_with_keys(self, tree: Any) -> tuple[Iterable[tuple[Any, Any]], Any] | None:
        """Like the function of this name, but None for a leaf."""
        return flatten_one_level_with_keys(tree) if is_tree_node(type(tree)) else None


default_registry = _DefaultRegistry()
