"""Divides a program's functions among LLVM modules, so that each gets the effort that it deserves."""

import re
from collections.abc import Sequence
from enum import Enum

from pullback.backends.cpu.native import kept_codes
from pullback.backends.cpu.services import thread_count

# Starting on another module takes as long as about this many characters do.
_SHORTEST_MODULE = 8_000
_REFERENCE = re.compile(r"@(?!llvm\.)(\w+)")


class Effort(Enum):
    """How a function is compiled."""

    # It runs once a call, from top to bottom, so that quick compilation matters more than quick code.
    QUICK = 0
    FULL = 1
    # Many programs have it, so it is compiled once and kept.
    SHARED = 2


class Functions:
    """The functions of one program. Equal ones are defined once."""

    def __init__(self) -> None:
        self._definitions: dict[str, tuple[str, Effort]] = {}
        self._names: dict[tuple[str, str], str] = {}

    def define(self, result: str, text: str, effort: Effort, name: str = "") -> str:
        """Return the name of the function with this type of result, these parameters and this body."""
        name = self._names.setdefault((result, text), name or f"kernel{len(self._names)}")
        if name not in self._definitions or effort is not Effort.QUICK:
            self._definitions[name] = f"define {result} @{name}{text}", effort
        return f"@{name}"

    def text(self) -> str:
        """Return all functions as one module."""
        return _module({name: text for name, (text, _) in self._definitions.items()})

    def references(self) -> set[str]:
        """Return the names of the functions that are called or defined."""
        return {name for text, _ in self._definitions.values() for name in _REFERENCE.findall(text)}

    def compile(self) -> list[bytes]:
        """Return object files that hold all functions between them."""
        quick, full, shared = (
            {name: text for name, (text, own) in self._definitions.items() if own is effort}
            for effort in Effort
        )
        if sum(map(len, quick.values())) < _SHORTEST_MODULE // 2 and full:
            quick, full = {}, quick | full
        modules = [
            (_module(part), level) for level, group in ((1, full), (0, quick)) for part in _balanced(group)
        ]
        return kept_codes([_module({name: text}) for name, text in shared.items()], 1, modules)


def _balanced(definitions: dict[str, str]) -> Sequence[dict[str, str]]:
    """Deal the functions out to as many modules as can be compiled at once."""
    count = min(thread_count(), len(definitions), 1 + sum(map(len, definitions.values())) // _SHORTEST_MODULE)
    parts, sizes = [dict[str, str]() for _ in range(count)], [0] * count
    for name, text in sorted(definitions.items(), key=lambda item: -len(item[1])):
        smallest = sizes.index(min(sizes))
        parts[smallest][name] = text
        sizes[smallest] += len(text)
    return parts


def _module(definitions: dict[str, str]) -> str:
    text = "\n\n".join(definitions.values())
    # A call states its own types, so a declaration need not.
    foreign = sorted(set(_REFERENCE.findall(text)) - definitions.keys())
    return "".join([f"declare void @{name}()\n" for name in foreign]) + text
