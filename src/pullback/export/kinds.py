"""The closed list of the kinds of value that a stored function holds, each with its form in JSON.

A reader accepts exactly what its writer can produce, so later code meets only values of the expected types.
"""

import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pullback.core import dtypes
from pullback.core.dimensions import Dimension, Size, at_most
from pullback.export.container import FormatError
from pullback.primitives.gather import ExactFloat

# This bounds every size and the elements of every array, so that no index can overflow 64 bits.
LARGEST_SIZE = 2**40
MOST_AXES = 64
LONGEST_TEXT = 2000


class Kind(NamedTuple):
    """Both functions take a value and then the file's writer or reader, which numbers programs."""

    label: str
    write: Callable[[Any, Any], Any]
    read: Callable[[Any, Any], Any]


def _expect(condition: object, label: str, value: Any) -> Any:
    if not condition:
        raise FormatError(f"{reprlib.repr(value)} is no {label}")
    return value


def _plain(label: str, write: Callable[[Any], Any], is_valid: Callable[[Any], object]) -> Kind:
    return Kind(label, lambda value, _: write(value), lambda value, _: _expect(is_valid(value), label, value))


def _whole(label: str, least: int, greatest: int) -> Kind:
    return _plain(label, operator.index, lambda value: type(value) is int and least <= value <= greatest)


FLAG = _plain("flag", bool, lambda value: type(value) is bool)
INTEGER = _whole("integer", -(2**63), 2**64 - 1)
COUNT = _whole("count", 0, LARGEST_SIZE)
AXIS = _whole("axis", 0, MOST_AXES - 1)
STRING = _plain("string", str, lambda value: type(value) is str)
# Names appear in messages, where control characters could act on a terminal.
NAME = _plain(
    "name",
    lambda value: "".join(each if each.isprintable() else "?" for each in str(value)[:LONGEST_TEXT]),
    lambda value: type(value) is str and len(value) <= LONGEST_TEXT and value.isprintable(),
)
ANYTHING = Kind("value", lambda value, _: value, lambda value, _: value)
PROGRAM = Kind("program", lambda value, file: file.program(value), lambda value, file: file.program(value))


def _write_size(size: Size, _: Any) -> int | str:
    return str(size) if type(size) is Dimension else operator.index(size)


def _sized(label: str, least: int | None) -> Kind:
    def read(value: Any, file: Any) -> Size:
        size = file.size(value) if type(value) is str else value
        is_size = type(size) is Dimension or (type(size) is int and abs(size) <= LARGEST_SIZE)
        _expect(is_size and (least is None or at_most(least, size)), label, value)
        if type(size) is Dimension:
            file.bound((size,))
        return size

    return Kind(label, _write_size, read)


OFFSET = _sized("offset", None)
SIZE = _sized("size", 0)
STEP = _sized("step", 1)
# A size that is only computed with, and so may be of any magnitude.
FORMULA = Kind(
    "formula",
    _write_size,
    lambda value, file: file.size(value) if type(value) is str else INTEGER.read(value, file),
)


def choice(options: Mapping[str, Any]) -> Kind:
    """Return the kind whose few values are stored by name."""
    label = f"one of {', '.join(options)}"

    def write(value: Any, _: Any) -> str:
        names = [name for name, option in options.items() if option is value or option == value]
        _expect(names, label, value)
        return names[0]

    return Kind(
        label, write, lambda value, _: options[_expect(type(value) is str and value in options, label, value)]
    )


def _dtype(label: str, options: Mapping[str, Any]) -> Kind:
    # NumPy's `==` would try to read a key's dtype, or None, as one of its own.
    names = {dtype: name for name, dtype in options.items()}
    return Kind(
        label,
        lambda value, _: names[_expect(value in names, label, value)],
        lambda value, _: options[_expect(type(value) is str and value in options, label, value)],
    )


_NUMERIC = {dtype.name: dtype for dtype in dtypes.ANY}
NUMERIC_DTYPE = _dtype("numeric dtype", _NUMERIC)
DTYPE = _dtype("dtype", _NUMERIC | {"key": dtypes.KEY, "float0": dtypes.float0})


def _write_number(value: Any, file: Any) -> Any:
    if isinstance(value, complex):
        return [value.real.hex(), value.imag.hex()]
    return (
        value.hex() if isinstance(value, float) else value if type(value) is bool else operator.index(value)
    )


def _read_float(value: Any) -> float:
    try:
        return float.fromhex(value)
    except (TypeError, ValueError, OverflowError):
        return _expect(False, "hexadecimal float", value)  # type: ignore[no-any-return]


def _read_number(value: Any, file: Any) -> Any:
    if type(value) is list and len(value) == 2:
        return complex(*map(_read_float, value))
    if type(value) is str:
        return ExactFloat(_read_float(value))
    return value if type(value) is bool else INTEGER.read(value, file)


NUMBER = Kind("number", _write_number, _read_number)


def optional(kind: Kind) -> Kind:
    """Return the kind that may also be None."""
    return Kind(
        f"{kind.label} or null",
        lambda value, file: None if value is None else kind.write(value, file),
        lambda value, file: None if value is None else kind.read(value, file),
    )


def many(kind: Kind, most: int = LARGEST_SIZE) -> Kind:
    """Return the kind of tuples of up to `most` values of one kind."""
    label = f"[{kind.label}, ...]"

    def read(values: Any, file: Any) -> tuple[Any, ...]:
        _expect(type(values) is list, label, values)
        _expect(len(values) <= most, f"list of at most {most}", values)
        return tuple([kind.read(value, file) for value in values])

    return Kind(label, lambda values, file: [kind.write(value, file) for value in values], read)


def per_axis(kind: Kind) -> Kind:
    """Return the kind of tuples that have no more values than an array has axes."""
    return many(kind, MOST_AXES)


def row(*kinds: Kind, make: Callable[..., Any] = lambda *values: values) -> Kind:
    """Return the kind of tuples with one value of each of `kinds`."""
    label = f"[{', '.join(kind.label for kind in kinds)}]"

    def write(values: Sequence[Any], file: Any) -> list[Any]:
        return [kind.write(value, file) for kind, value in zip(kinds, values, strict=True)]

    def read(values: Any, file: Any) -> Any:
        _expect(type(values) is list and len(values) == len(kinds), label, values)
        return make(*[kind.read(value, file) for kind, value in zip(kinds, values)])

    return Kind(label, write, read)


def record(**fields: Kind) -> Kind:
    """Return the kind of dicts with exactly these keys."""
    label = f"{{{', '.join(f'{name}: {kind.label}' for name, kind in fields.items())}}}"

    def converter(is_reading: bool) -> Callable[[Any, Any], dict[str, Any]]:
        def convert(values: Any, file: Any) -> dict[str, Any]:
            is_complete = type(values) is dict and values.keys() == fields.keys()
            _expect(is_complete, f"object with exactly the keys {list(fields)}", values)
            converted = {}
            for name, kind in fields.items():
                try:
                    converted[name] = (kind.read if is_reading else kind.write)(values[name], file)
                except FormatError as error:
                    raise FormatError(f"in {name}, {error}") from None
            return converted

        return convert

    return Kind(label, converter(False), converter(True))


AXES = per_axis(AXIS)
SHAPE = per_axis(SIZE)
