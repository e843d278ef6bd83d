"""`PyTreeDef`: the structure of a pytree without its leaves.

A structure is None for a leaf and the tuple `(kind, data, *children)` for a node. With plain nested tuples,
CPython compares and hashes a whole tree without running any Python.
"""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pullback.core.tree_keys import keystr
from pullback.core.tree_registry import (
    DICT,
    LIST,
    NAMED_TUPLE,
    NONE,
    TUPLE,
    NodeKind,
    kind_of,
    registered_kind,
)

Node = tuple[Any, ...]
Structure = Node | None


class CustomNode(tuple[Any, ...]):
    """A node of a user's type. Its data is compared but never hashed, since it need not be hashable."""

    __slots__ = ()

    def __hash__(self) -> int:
        return hash((self[0], self[2:]))


_BUILT_IN_KINDS = frozenset({TUPLE, LIST, DICT, NONE, NAMED_TUPLE})


def make_node(parts: Sequence[Any]) -> Node:
    """Freeze `[kind, data, *children]`."""
    return tuple(parts) if parts[0] in _BUILT_IN_KINDS else CustomNode(parts)


class PyTreeDef:
    """The containers of a pytree, with a hole for each leaf."""

    __slots__ = ("__weakref__", "_hash", "num_leaves", "structure")

    def __init__(self, structure: Structure, num_leaves: int) -> None:
        self.structure = structure
        self.num_leaves = num_leaves
        self._hash: int | None = None

    @staticmethod
    def from_node_data_and_children(
        registry: object, node_data: tuple[type, Any] | None, children: Iterable["PyTreeDef"]
    ) -> "PyTreeDef":
        """Invert `node_data` and `children`. There is only one registry, whatever `registry` is."""
        if node_data is None:
            return LEAF
        cls, data = node_data
        kind = registered_kind(cls)
        return join(kind, tuple(data) if kind is DICT else cls if kind is NAMED_TUPLE else data, children)

    @property
    def num_nodes(self) -> int:
        """The number of containers and leaves together."""
        return sum(1 for _ in _descendants(self.structure))

    def node_data(self) -> tuple[type, Any] | None:
        """Return the type and the static data of the root, or None if the root is a leaf."""
        if self.structure is None:
            return None
        kind, data = self.structure[:2]
        if kind is NAMED_TUPLE:
            return data, None
        return kind.type, list(data) if kind is DICT else data

    def children(self) -> list["PyTreeDef"]:
        """Return the structures one level below the root."""
        return [PyTreeDef(child, count_leaves(child)) for child in (self.structure or ())[2:]]

    def compose(self, inner: "PyTreeDef", /) -> "PyTreeDef":
        """Return this structure with `inner` in place of every leaf."""
        structure = _fold(
            self.structure, lambda kind, data, parts: make_node((kind, data, *parts)), lambda: inner.structure
        )
        return PyTreeDef(structure, self.num_leaves * inner.num_leaves)

    def unflatten(self, leaves: Iterable[Any], /) -> Any:
        """Build the tree that has this structure and these leaves."""
        if type(leaves) is not list and type(leaves) is not tuple:
            leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise self._wrong_leaf_count(len(leaves))
        return leaves[0] if self.structure is None else _build(self.structure, iter(leaves))

    def flatten_up_to(self, tree: Any, /) -> list[Any]:
        """Return the subtrees of `tree` that stand where this structure has leaves."""
        if self.structure is None:
            return [tree]
        subtrees: list[Any] = []
        try:
            _collect_subtrees(self.structure, tree, subtrees)
        except Mismatch as mismatch:
            remedy = "Give both trees the same containers, keys and static data."
            if mismatch.node[0] is NONE:
                remedy = "None is a node without leaves; to map over it, pass is_leaf=lambda x: x is None."
            raise ValueError(
                f"Pytree structures do not match at {mismatch.place()}: expected {mismatch.describe_node()}, "
                f"but got {mismatch.describe_value()}.\n{remedy}"
            ) from None
        return subtrees

    def walk(
        self, f_node: Callable[[Any, Any], Any], f_leaf: Callable[[Any], Any] | None, leaves: Iterable[Any], /
    ) -> Any:
        """Fold from the leaves up, with `f_leaf(leaf)` and `f_node(results of the children, data)`."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise self._wrong_leaf_count(len(leaves))
        results = iter(leaves) if f_leaf is None else map(f_leaf, leaves)
        return _fold(
            self.structure,
            lambda kind, data, parts: f_node(tuple(parts), list(data) if kind is DICT else data),
            results.__next__,
        )

    def from_iterable_tree(self, nested: Any, /) -> Any:
        """Build a tree of this structure from one that has any iterable in place of each node."""
        if self.structure is None:
            return nested
        children, items = self.children(), list(nested)
        if len(items) != len(children):
            raise ValueError(f"from_iterable_tree: {self} needs {len(children)} items, but got {len(items)}.")
        kind, data = self.structure[:2]
        return kind.unflatten(data, tuple(map(PyTreeDef.from_iterable_tree, children, items)))

    def _wrong_leaf_count(self, count: int) -> ValueError:
        amount = "few" if count < self.num_leaves else "many"
        return ValueError(f"Too {amount} leaves for {self}: it holds {self.num_leaves}, but got {count}.")

    def __eq__(self, other: object) -> bool:
        if type(other) is not PyTreeDef:
            return NotImplemented
        try:
            return self.structure == other.structure
        except (TypeError, ValueError) as error:
            raise _incomparable_data() from error

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.structure)
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self.structure, self.num_leaves)  # The cached hash holds in this process only.

    def __repr__(self) -> str:
        return f"PyTreeDef({_fold(self.structure, _format_node, lambda: '*')})"


LEAF = PyTreeDef(None, 1)


def join(kind: NodeKind, data: Any, children: Iterable[PyTreeDef]) -> PyTreeDef:
    """Return the structure of one node over `children`."""
    parts, num_leaves = [kind, data], 0
    for child in children:
        parts.append(child.structure)
        num_leaves += child.num_leaves
    return PyTreeDef(make_node(parts), num_leaves)


def count_leaves(structure: Structure) -> int:
    """Return the number of holes in `structure`."""
    return 1 if structure is None else sum(node is None for node in _descendants(structure))


class Mismatch(Exception):  # noqa: N818 (caught before any user sees it)
    """`value` is not a node like `node`. The path to it is gathered on the way out, so success is free."""

    def __init__(self, node: Structure, value: Any) -> None:
        self.node: Any = node
        self.value = value
        self.path: list[Any] = []

    def inside(self, parent: Any, index: int) -> None:
        """Record that the mismatch lies within child number `index` of `parent`."""
        pairs, _ = registered_kind(type(parent)).split_with_keys(parent)
        self.path.insert(0, pairs[index][0])

    def place(self) -> str:
        """Name the position of the mismatch."""
        return keystr(self.path) or "the root"

    def describe_node(self) -> str:
        """Describe the side that was given as a structure."""
        return "a leaf" if self.node is None else _describe(self.node[0], self.node[1], len(self.node) - 2)

    def describe_value(self) -> str:
        """Describe the side that was given as a tree."""
        kind = kind_of(type(self.value))
        if kind is None:
            return f"the leaf {reprlib.repr(self.value)}"
        children, data = kind.split(self.value)
        return _describe(kind, data, len(children))


def matching_children(node: Node, tree: Any) -> Sequence[Any]:
    """Return the children of `tree`, whose root must have the type, data and arity of `node`."""
    kind, expected = node[0], node[1]
    if kind is NAMED_TUPLE:
        if type(tree) is not expected:
            raise Mismatch(node, tree)
    elif type(tree) is not kind.type:
        raise Mismatch(node, tree)
    children: Sequence[Any] = tree
    if kind is DICT:
        if len(tree) != len(expected):
            raise Mismatch(node, tree)
        try:
            return [tree[key] for key in expected]
        except KeyError:
            raise Mismatch(node, tree) from None
    if kind is not TUPLE and kind is not LIST:
        children, data = kind.split(tree)
        try:
            same = data is expected or bool(data == expected)
        except (TypeError, ValueError) as error:
            raise _incomparable_data() from error
        if not same:
            raise Mismatch(node, tree)
    if len(children) != len(node) - 2:
        raise Mismatch(node, tree)
    return children


def _collect_subtrees(node: Node, tree: Any, subtrees: list[Any]) -> None:
    for position, value in enumerate(matching_children(node, tree), 2):
        child = node[position]
        if child is None:
            subtrees.append(value)
        else:
            try:
                _collect_subtrees(child, value, subtrees)
            except Mismatch as mismatch:
                mismatch.inside(tree, position - 2)
                raise


def _build(node: Node, leaves: Iterator[Any]) -> Any:
    kind = node[0]
    if kind is DICT:
        mapping, position = {}, 2
        for key in node[1]:  # Twice as fast as dict(zip(...)) on the small dicts that hold parameters.
            child = node[position]
            mapping[key] = next(leaves) if child is None else _build(child, leaves)
            position += 1
        return mapping
    values = []
    for child in node[2:]:
        values.append(next(leaves) if child is None else _build(child, leaves))
    if kind is TUPLE:
        return tuple(values)
    return values if kind is LIST else kind.unflatten(node[1], tuple(values))


def _fold(
    structure: Structure, combine: Callable[[NodeKind, Any, list[Any]], Any], leaf: Callable[[], Any]
) -> Any:
    if structure is None:
        return leaf()
    kind, data, *children = structure
    results = []
    for child in children:  # A comprehension would halve the depth that fits in Python 3.11's stack.
        results.append(_fold(child, combine, leaf))
    return combine(kind, data, results)


def _descendants(structure: Structure) -> Iterator[Structure]:
    pending = [structure]
    while pending:
        node = pending.pop()
        yield node
        if node is not None:
            pending += node[2:]


def _format_node(kind: NodeKind, data: Any, children: list[str]) -> str:
    if kind is NONE:
        return "None"
    if kind is DICT:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(data, children, strict=True)) + "}"
    listed = ", ".join(children)
    if kind is TUPLE:
        return f"({listed},)" if len(children) == 1 else f"({listed})"
    if kind is LIST:
        return f"[{listed}]"
    label = f"namedtuple[{data.__name__}]" if kind is NAMED_TUPLE else f"{kind.type.__name__}[{data}]"
    return f"CustomNode({label}, [{listed}])"


def _describe(kind: NodeKind, data: Any, arity: int) -> str:
    if kind is NONE:
        return "None"
    if kind is DICT:
        return f"a dict with keys {list(data)!r}"
    if kind is NAMED_TUPLE:
        return f"a named tuple of type {data.__module__}.{data.__qualname__}"
    if kind is TUPLE or kind is LIST:
        return f"a {kind.type.__name__} of length {arity}"
    return f"a node of type {kind.type.__qualname__} and arity {arity} with static data {data!r}"


def _incomparable_data() -> ValueError:
    return ValueError(
        "Comparing the static data (metadata fields) of two pytree nodes failed: `==` on it must give a "
        "bool.\nAn array cannot be static data; make it a child of the node."
    )
