"""Which types are pytree nodes, and how to take one level of each apart and put it together again."""

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, Self

from pullback.core.tree_keys import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
FlattenWithKeys = Callable[[Any], tuple[Iterable[tuple[Any, Any]], Any]]
Unflatten = Callable[[Any, Any], Any]


@dataclass(eq=False, slots=True)
class NodeKind:
    """The rules for one type of node. `data` is whatever a node holds besides its children."""

    type: type
    flatten: Flatten
    unflatten: Unflatten
    flatten_with_keys: FlattenWithKeys | None = None

    def split(self, node: Any) -> tuple[tuple[Any, ...], Any]:
        """Return the children and the data of `node`."""
        children, data = self._checked(self.flatten(node))
        return tuple(children), data

    def split_with_keys(self, node: Any) -> tuple[list[tuple[Any, Any]], Any]:
        """Return the (key, child) pairs and the data of `node`."""
        if self.flatten_with_keys is None:
            children, data = self.split(node)
            return [(FlattenedIndexKey(index), child) for index, child in enumerate(children)], data
        pairs, data = self._checked(self.flatten_with_keys(node))
        return list(pairs), data

    def _checked(self, parts: Any) -> tuple[Iterable[Any], Any]:
        try:
            children, data = parts
            return iter(children), data
        except (TypeError, ValueError):
            raise ValueError(
                f"The flatten function registered for {self.type.__name__} returned {parts!r}.\n"
                "It must return a pair: an iterable of the children, and the static data (or None)."
            ) from None

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Kinds are compared by identity, so a pickle or a copy must find the registered one again.
        return "NAMED_TUPLE" if self is NAMED_TUPLE else (registered_kind, (self.type,))


NODE_KINDS: dict[type, NodeKind] = {}

# Types already seen to be leaves, which lets a walk classify most values with one set look-up.
LEAF_TYPES: set[type] = set()
_LEAF_TYPES_LIMIT = 512  # The set keeps its classes alive, and some programs make classes in a loop.


def kind_of(cls: type) -> NodeKind | None:
    """Return the rules for instances of `cls`, or None if they are leaves."""
    kind = NODE_KINDS.get(cls)
    if kind is not None:
        return kind
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NAMED_TUPLE
    if len(LEAF_TYPES) >= _LEAF_TYPES_LIMIT:
        LEAF_TYPES.clear()
    LEAF_TYPES.add(cls)
    return None


def registered_kind(cls: type) -> NodeKind:
    """Return the rules for `cls`, which must be a node type."""
    kind = kind_of(cls)
    if kind is None:
        raise ValueError(f"{cls} is not a pytree node type. Register it with register_pytree_node first.")
    return kind


def register_pytree_node(
    nodetype: type,
    flatten_func: Flatten,
    unflatten_func: Unflatten,
    flatten_with_keys_func: FlattenWithKeys | None = None,
) -> None:
    """Make instances of exactly `nodetype` containers that transformations look into.

    `flatten_func(node)` returns `(children, data)`, and `unflatten_func(data, children)` is its inverse.
    `flatten_with_keys_func(node)` is like `flatten_func`, with a `(key, child)` pair for each child.
    """
    if not (isinstance(nodetype, type) and callable(flatten_func) and callable(unflatten_func)):
        raise TypeError(
            "register_pytree_node takes a class, a flatten function and an unflatten function, "
            f"but got {nodetype!r}, {flatten_func!r} and {unflatten_func!r}."
        )
    if nodetype in NODE_KINDS:
        raise ValueError(
            f"Duplicate custom PyTreeDef type registration for {nodetype}: a class is registered only once."
        )
    NODE_KINDS[nodetype] = NodeKind(nodetype, flatten_func, unflatten_func, flatten_with_keys_func)
    LEAF_TYPES.discard(nodetype)


def sorted_keys(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Return the keys in the order in which a pytree visits them."""
    try:
        return tuple(sorted(mapping))
    except TypeError as error:
        raise ValueError(
            f"A dict in a pytree is visited in the order of its keys, but {list(mapping)!r} cannot be "
            "sorted.\nUse keys of one comparable type, or an OrderedDict."
        ) from error


def _register_mapping(
    cls: type, data_of: Callable[[Any], Any], keys_in: Callable[[Any], Sequence[Any]], unflatten: Unflatten
) -> None:
    def flatten(mapping: Any) -> tuple[list[Any], Any]:
        data = data_of(mapping)
        return [mapping[key] for key in keys_in(data)], data

    def flatten_with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], Any]:
        data = data_of(mapping)
        return [(DictKey(key), mapping[key]) for key in keys_in(data)], data

    register_pytree_node(cls, flatten, unflatten, flatten_with_keys)


def _register_sequence(cls: type) -> None:
    register_pytree_node(
        cls,
        lambda items: (items, None),
        lambda _, items: cls(items),
        lambda items: ([(SequenceKey(index), item) for index, item in enumerate(items)], None),
    )


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree: its arguments are children and its function is static."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls, func)
        # The constructor merges an inner partial's arguments into ours, which would make them leaves.
        self.__setstate__((func, args, keywords, None))  # type: ignore[attr-defined]
        return self


_register_sequence(tuple)
_register_sequence(list)
_register_mapping(dict, sorted_keys, tuple, lambda keys, values: dict(zip(keys, values, strict=True)))
_register_mapping(OrderedDict, tuple, tuple, lambda keys, values: OrderedDict(zip(keys, values, strict=True)))
_register_mapping(
    defaultdict,
    lambda mapping: (mapping.default_factory, sorted_keys(mapping)),
    lambda data: data[1],
    lambda data, values: defaultdict(data[0], zip(data[1], values, strict=True)),
)
register_pytree_node(NoneType, lambda _: ((), None), lambda _, children: None)
register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)

TUPLE, LIST, DICT, NONE = (NODE_KINDS[cls] for cls in (tuple, list, dict, NoneType))

# Every named tuple that is not registered shares one kind, and its class is the node's data.
NAMED_TUPLE = NodeKind(
    tuple,
    lambda fields: (fields, type(fields)),
    lambda cls, fields: cls(*fields),
    lambda fields: (zip(map(GetAttrKey, fields._fields), fields, strict=True), type(fields)),
)
