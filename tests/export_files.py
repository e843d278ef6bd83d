"""The stored files, the pytree types that they name, and ways to take a file apart and put it together."""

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
