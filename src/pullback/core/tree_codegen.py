"""Straight-line Python that flattens or rebuilds one fixed structure, for the fast path of `jit` calls.

The text has one or two statements a node and no nesting, so the parser's limits on depth do not apply.
Keys, classes and static data reach it as globals with generated names; no user's text is ever compiled.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

from pullback.core.tree_registry import DICT, LIST, NAMED_TUPLE, NONE, TUPLE
from pullback.core.treedef import PyTreeDef, Structure


def specialised_flatten(treedef: PyTreeDef) -> Callable[[Any], tuple[Any, ...] | None]:
    """Return a function that gives the objects at the leaf positions of a tree, or None for other nodes.

    It does not check that those objects are leaves. A failure in a user's flatten function or `==` also
    gives None, and is left for the general path to report.
    """
    writer = _Writer()
    writer.take_apart(treedef.structure, "tree")
    body = "".join(f"  {line}\n" for line in [*writer.lines, f"return ({_listed(writer.leaves)})"])
    return writer.function(f"def flatten(tree):\n try:\n{body} except Exception: return None")


def specialised_unflatten(treedef: PyTreeDef) -> Callable[[Sequence[Any]], Any]:
    """Return a function that does what `treedef.unflatten` does."""
    writer = _Writer()
    root = writer.put_together(treedef.structure)
    lines = [f"({_listed(writer.leaves)}) = leaves", *writer.lines, f"return {root}"]
    return writer.function("def unflatten(leaves):\n " + "\n ".join(lines))


class _Writer:
    """The statements of one generated function, its globals, and the variables that hold the leaves."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.leaves: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.variables = map("v{}".format, itertools.count())

    def constant(self, value: Any) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def take_apart(self, structure: Structure, variable: str) -> None:
        if structure is None:
            self.leaves.append(variable)
            return
        kind, data, *children = structure
        if kind is NONE:
            self.require(f"{variable} is None")
            return
        names = [next(self.variables) for _ in children]
        has_type = f"type({variable}) is {self.constant(data if kind is NAMED_TUPLE else kind.type)}"
        if kind in (TUPLE, LIST, DICT, NAMED_TUPLE):
            self.require(f"{has_type} and len({variable}) == {len(children)}")
            if kind is DICT:
                for name, key in zip(names, data, strict=True):
                    self.lines.append(f"{name} = {variable}[{self.constant(key)}]")
            elif names:
                self.lines.append(f"{_listed(names)} = {variable}")
        else:
            self.require(has_type)
            self.lines.append(f"({_listed(names)}), data = {self.constant(kind.flatten)}({variable})")
            expected = self.constant(data)
            self.require(f"data is {expected} or data == {expected}")
        for child, name in zip(children, names, strict=True):
            self.take_apart(child, name)

    def put_together(self, structure: Structure) -> str:
        variable = next(self.variables)
        if structure is None:
            self.leaves.append(variable)
            return variable
        kind, data, *children = structure
        names = []
        for child in children:  # A comprehension would halve the depth that fits in Python 3.11's stack.
            names.append(self.put_together(child))
        if kind is NONE:
            return "None"
        if kind is TUPLE:
            value = f"({_listed(names)})"
        elif kind is LIST:
            value = f"[{_listed(names)}]"
        elif kind is DICT:
            entries = (f"{self.constant(key)}: {name}" for key, name in zip(data, names, strict=True))
            value = f"{{{_listed(entries)}}}"
        elif kind is NAMED_TUPLE:
            value = f"{self.constant(data)}({_listed(names)})"
        else:
            value = f"{self.constant(kind.unflatten)}({self.constant(data)}, ({_listed(names)}))"
        self.lines.append(f"{variable} = {value}")
        return variable

    def function(self, text: str) -> Callable[[Any], Any]:
        # CPython specialises a code object to the globals it last saw, so each function needs its own copy.
        return FunctionType(_compile_function(text).replace(), self.namespace)


@functools.lru_cache(maxsize=128)
def _compile_function(text: str) -> CodeType:
    module = compile(text, "<pytree>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)
