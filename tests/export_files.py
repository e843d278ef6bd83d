"""The stored files, the pytree types that they name, and ways to take a file apart and put it together."""

import copy
import hashlib
import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pullback
from pullback import export
from pullback.export.catalogue import CATALOGUE

FOLDER = Path(__file__).parent / "stored"
HEADER = struct.Struct("<8sIQQ")


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass
class Layer:
    weights: Any
    label: str


pullback.tree_util.register_dataclass(Layer, ["weights"], ["label"])
export.register_namedtuple_serialization(Point, serialized_name="tests.Point")
export.register_pytree_node_serialization(
    Layer,
    serialized_name="tests.Layer",
    serialize_auxdata=lambda data: data[0].encode(),
    deserialize_auxdata=lambda stored: (stored.decode(),),
)


def catalogue_text():
    lines = [
        f"{name} {entry.operands}{'+' * entry.is_variadic} {entry.params.label}\n"
        for name, entry in sorted(CATALOGUE.items())
    ]
    return "".join(lines)


def stored(name):
    return (FOLDER / f"version1-{name}.pullback").read_bytes()


def stored_arrays(name, group, avals):
    """Cut one group of the numbers that accompany a file into arrays of these types."""
    numbers = np.load(FOLDER / f"version1-{name}.npz")[group]
    ends = np.cumsum([aval.size for aval in avals])
    assert ends[-1] == numbers.size
    return [
        (part if aval.dtype.kind == "c" else part.real).astype(aval.dtype).reshape(aval.shape)
        for part, aval in zip(np.split(numbers, ends), avals)
    ]


def taken_apart(blob):
    """Read a file as docs/export.md describes it."""
    magic, version, text, data = HEADER.unpack_from(blob)
    assert (magic, version, len(blob)) == (b"\x89PULL\r\n\n", 1, HEADER.size + text + data + 32)
    assert hashlib.sha256(blob[:-32]).digest() == blob[-32:]
    return json.loads(blob[HEADER.size : HEADER.size + text]), bytes(blob[HEADER.size + text : -32])


def put_together(structure, data=b"", version=1):
    text = structure if isinstance(structure, bytes) else json.dumps(structure).encode()
    blob = HEADER.pack(b"\x89PULL\r\n\n", version, len(text), len(data)) + text + data
    return blob + hashlib.sha256(blob).digest()


ODD_VALUES = [
    *[None, True, False, 0, 1, 2, 3, 5, 63, 64, -1, -2, 2**31, 2**40, 2**63, -(2**63), 10**30, 0.5],
    *["", "n", "m", "n - 1", "n - 5", "2*n", "n*n", "n // 0", "n^8", "\x1b[2J", "0x1p+0", "nan"],
    *["bool", "uint8", "int32", "float16", "float32", "complex64", "key", "float0", "object"],
    *[[], [0], [0, 0], [1, 0], [[]], [None], {}, {"node": "list", "children": []}],
]


def _places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from _places(node[key])


def mutated(blob, rng):
    """Return a file with one or two changes to its structure, and the checksum that fits them."""
    structure, data = taken_apart(blob)
    for _ in range(rng.choice([1, 1, 2])):
        places = list(_places(structure))
        node, key = rng.choice(places)
        value, chance = node[key], rng.random()
        if chance < 0.1:
            del node[key]
        elif chance < 0.2 and isinstance(node, list):
            node.insert(rng.randrange(len(node)), copy.deepcopy(value))
        elif chance < 0.45:
            node[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        elif type(value) in (int, bool):
            node[key] = not value if type(value) is bool else value + rng.choice([-2, -1, 1, 2])
        elif key == 0 and isinstance(value, str) and value in CATALOGUE:
            params = CATALOGUE[value].params.label
            node[key] = rng.choice([name for name, x in CATALOGUE.items() if x.params.label == params])
        else:  # A value from elsewhere in the file gets past the first checks more often.
            alike = [other[at] for other, at in places if type(other[at]) is type(value)]
            node[key] = copy.deepcopy(rng.choice(alike))
    return put_together(structure, data)
