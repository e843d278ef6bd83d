"""The outer layer of a stored function: a header, a structure in JSON, the arrays' bytes and a checksum."""

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

# As in PNG, the first byte and the line ends show up a transfer that treated the file as text.
MAGIC = b"\x89PULL\r\n\n"
FIRST_VERSION = VERSION = 1
# The magic, the version, and the lengths of the structure and of the data.
_HEADER = struct.Struct("<8sIQQ")
_CHECKSUM_BYTES = 32

MOST_STRUCTURE_BYTES = 64 << 20
MOST_DATA_BYTES = 64 << 30
DEEPEST_JSON = 200


class FormatError(ValueError):
    """What is wrong with a file, as a clause that can follow a colon."""


def require(condition: object, cause: str) -> None:
    """Raise a `FormatError` unless the condition holds."""
    if not condition:
        raise FormatError(cause)


def _check_lengths(structure: int, data: int) -> None:
    for part, length, limit in (
        ("structure", structure, MOST_STRUCTURE_BYTES),
        ("array data", data, MOST_DATA_BYTES),
    ):
        require(length <= limit, f"it is too large: its {part} has {length} bytes, and the limit is {limit}")


def pack(structure: Any, arrays: Sequence[Any]) -> bytearray:
    """Return the file with this structure and these buffers of bytes."""
    text = json.dumps(structure, separators=(",", ":")).encode()
    lengths = len(text), sum(map(len, arrays))
    _check_lengths(*lengths)
    blob = bytearray().join([_HEADER.pack(MAGIC, VERSION, *lengths), text, *arrays])
    blob += hashlib.sha256(blob).digest()
    return blob


def unpack(blob: memoryview) -> tuple[Any, memoryview]:
    """Return the structure and the data of a file that is whole."""
    require(
        blob[: len(MAGIC)] == MAGIC,
        "it does not start as a function that pullback stored does. Files that JAX wrote hold StableHLO, "
        "which pullback cannot read",
    )
    require(len(blob) >= _HEADER.size, "it is damaged: it ends within its header")
    _, version, text_length, data_length = _HEADER.unpack_from(blob)
    require(
        version <= VERSION,
        f"it has version {version} of the format, and this release reads those up to {VERSION}. "
        "Upgrade pullback",
    )
    require(version >= FIRST_VERSION, f"it is damaged: the format never had a version {version}")
    _check_lengths(text_length, data_length)
    middle = _HEADER.size + text_length
    end = middle + data_length
    require(
        len(blob) == end + _CHECKSUM_BYTES,
        f"it is damaged: it has {len(blob)} bytes, but its header says {end + _CHECKSUM_BYTES}",
    )
    require(hashlib.sha256(blob[:end]).digest() == blob[end:], "it is damaged: its checksum does not match")
    return _parsed(bytes(blob[_HEADER.size : middle])), blob[middle:end]


def _parsed(text: bytes) -> Any:
    # The parser recurses on the C stack, so the depth is measured first, outside the strings.
    codes = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    codes = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
    depth = steps[steps != 0].cumsum().max(initial=0)
    require(depth <= DEEPEST_JSON, f"its structure nests {depth} deep, and the limit is {DEEPEST_JSON}")
    try:
        return json.loads(text.decode("ascii"))
    except ValueError as error:
        raise FormatError(f"its structure is not JSON in ASCII: {error}") from None
