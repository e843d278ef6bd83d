"""Pytree structures in a file. A user's type is known there only by the name that it was registered with."""

import reprlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from pullback.core.tree_registry import DICT, LIST, NAMED_TUPLE, NODE_KINDS, NONE, TUPLE, kind_of
from pullback.core.treedef import LEAF, PyTreeDef, join
from pullback.export.container import FormatError, require
from pullback.export.kinds import ANYTHING, NAME, STRING, Kind, many, record

ClassT = TypeVar("ClassT", bound=type)


class _Registration(NamedTuple):
    nodetype: type
    name: str
    serialize: Callable[[Any], bytes]
    deserialize: Callable[[bytes], Any]
    from_children: Callable[[Any, Sequence[Any]], Any] | None


_by_name: dict[str, _Registration] = {}
_by_type: dict[type, _Registration] = {}

_SEQUENCES = {"tuple": TUPLE, "list": LIST, "none": NONE}
_MAPPINGS = {"dict": DICT, "ordered_dict": NODE_KINDS[OrderedDict]}
_NAMES = {kind.type: name for name, kind in (_SEQUENCES | _MAPPINGS).items()}
_REGISTER = "export.register_pytree_node_serialization or export.register_namedtuple_serialization"


def register_pytree_node_serialization(
    nodetype: ClassT,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> ClassT:
    """Let stored functions take and return a pytree type. The process that loads them must register it too.

    The two functions turn a node's static data into bytes and back. `from_children(data, children)` makes a
    node, and is needed only if that data is not what the type's flatten function gives.
    """
    call = "register_pytree_node_serialization"
    if not isinstance(nodetype, type) or nodetype in _NAMES or kind_of(nodetype) is None:
        raise ValueError(
            f"{call}: {nodetype} is not a custom pytree type. Register it with "
            "jax.tree_util.register_pytree_node first."
        )
    if NAME.write(serialized_name, None) != serialized_name:
        raise ValueError(
            f"{call}: serialized_name must be a short printable string, not {serialized_name!r}."
        )
    if earlier := _by_type.get(nodetype) or _by_name.get(serialized_name):
        raise ValueError(
            f"{call}: Duplicate serialization registration: {earlier.nodetype} already has the name "
            f"{earlier.name!r}. Register each type once, under a name of its own."
        )
    _by_name[serialized_name] = _by_type[nodetype] = _Registration(
        nodetype, serialized_name, serialize_auxdata, deserialize_auxdata, from_children
    )
    return nodetype


def register_namedtuple_serialization(nodetype: ClassT, *, serialized_name: str) -> ClassT:
    """Like `register_pytree_node_serialization`, for a named tuple."""
    if not isinstance(nodetype, type) or kind_of(nodetype) is not NAMED_TUPLE:
        raise ValueError(
            f"register_namedtuple_serialization: {nodetype} is no plain named tuple. "
            "Use register_pytree_node_serialization."
        )
    fields = ",".join(nodetype._fields).encode()  # type: ignore[attr-defined]

    def check_fields(stored: bytes) -> None:
        # Fields in another order would silently exchange arguments.
        if stored != fields:
            raise ValueError(f"it was stored with the fields {stored!r}, but now has {fields!r}")

    return register_pytree_node_serialization(
        nodetype,
        serialized_name=serialized_name,
        serialize_auxdata=lambda _: fields,
        deserialize_auxdata=check_fields,
    )


def _write(treedef: PyTreeDef, file: Any) -> Any:
    if (root := treedef.node_data()) is None:
        return None
    (nodetype, data), node = root, dict[str, Any]()
    if nodetype in _NAMES:
        node["node"] = _NAMES[nodetype]
        if node["node"] in _MAPPINGS:
            node["keys"] = list(data)
            _check_keys(node["keys"])
    elif nodetype in _by_type:
        stored = _by_type[nodetype].serialize(data)
        require(isinstance(stored, bytes | bytearray), f"serialize_auxdata of {nodetype} returned no bytes")
        node = {"node": "registered", "name": _by_type[nodetype].name, "data": stored.hex()}
    else:
        raise FormatError(
            f"its pytrees hold the unregistered type {nodetype}. Register that with {_REGISTER}"
        )
    return node | {"children": [_write(child, file) for child in treedef.children()]}


def _check_keys(keys: Sequence[Any]) -> None:
    require(
        all(type(key) in (str, int) for key in keys),
        f"the keys of a dict must be strings or integers, but are {reprlib.repr(keys)}",
    )


_CHILDREN = many(ANYTHING)
_SEQUENCE = record(node=STRING, children=_CHILDREN)
_MAPPING = record(node=STRING, keys=many(ANYTHING), children=_CHILDREN)
_REGISTERED = record(node=STRING, name=NAME, data=STRING, children=_CHILDREN)


def _read(stored: Any, file: Any) -> PyTreeDef:
    if stored is None:
        return LEAF
    require(type(stored) is dict, "a node of a pytree is no object")
    name = STRING.read(stored.get("node"), file)
    require(name in (*_NAMES.values(), "registered"), f"{reprlib.repr(name)} is no kind of pytree node")
    node = (_SEQUENCE if name in _SEQUENCES else _MAPPING if name in _MAPPINGS else _REGISTERED).read(
        stored, file
    )
    children = [_read(child, file) for child in node["children"]]
    if name in _SEQUENCES:
        require(name != "none" or not children, "None has children")
        return join(_SEQUENCES[name], None, children)
    if name in _MAPPINGS:
        _check_keys(keys := node["keys"])
        require(len(set(keys)) == len(keys) == len(children), "a dict needs a key of its own for each child")
        require(name != "dict" or list(keys) == sorted(keys), "the keys of a dict are out of order")
        return join(_MAPPINGS[name], keys, children)
    return _registered_node(node["name"], bytes.fromhex(node["data"]), children)


def _registered_node(name: str, stored: bytes, children: Sequence[PyTreeDef]) -> PyTreeDef:
    require(
        name in _by_name,
        f"its pytrees hold a type named {name!r}, which is unregistered. Register it with {_REGISTER}",
    )
    nodetype, _, _, deserialize, from_children = _by_name[name]
    try:
        data, count = deserialize(stored), len(children)
        if from_children is not None:
            rebuilt = from_children(data, [object() for _ in children])
            parts, data = kind_of(nodetype).split(rebuilt)  # type: ignore[union-attr]
            count = len(parts)
    except Exception as error:  # A user's functions can fail in any way on bytes that they did not write.
        raise FormatError(f"the pytree type {name!r} cannot be rebuilt: {error}") from error
    if kind_of(nodetype) is NAMED_TUPLE:
        count = len(nodetype._fields)  # type: ignore[attr-defined]
    require(count == len(children), f"the pytree type {name!r} has {count} children, not {len(children)}")
    return PyTreeDef.from_node_data_and_children(None, (nodetype, data), children)


TREE = Kind("pytree", _write, _read)
