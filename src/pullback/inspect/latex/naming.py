"""Finds what the user calls a function's arguments, constants and results."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pullback.core.pytree import PyTreeDef, tree_flatten_with_path
from pullback.core.values import Array
from pullback.inspect.latex.spelling import path_text
from pullback.inspect.latex.terms import Symbol
from pullback.transforms import derivatives
from pullback.transforms.arguments import Function, as_positions, name_of, parameter_names
from pullback.transforms.jit import PjitFunction


class Heading(NamedTuple):
    """What a result is: the value `name`, differentiated by each of `by` in turn."""

    name: str
    by: tuple[Symbol, ...] = ()
    # Whether its last axes are known to be those of `by`, as they are unless `vmap` has moved them.
    is_aligned: bool = True


def _paths(tree: PyTreeDef) -> list[str]:
    return [path_text(path) for path, _ in tree_flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0]]


def leaf_names(function: Function, in_tree: PyTreeDef) -> list[list[str]]:
    """Return the names of the leaves of each positional argument, and then of each keyword argument."""
    positional, by_keyword = in_tree.children()
    known, trees = parameter_names(function), positional.children()
    names = [known[at] if at < len(known) else f"args[{at}]" for at in range(len(trees))]
    names += sorted(by_keyword.unflatten(range(by_keyword.num_leaves)))
    return [
        [name + path for path in _paths(tree)] for name, tree in zip(names, trees + by_keyword.children())
    ]


def _layers(function: Any) -> Iterator[Any]:
    """Yield a function and those that it wraps, from the outside in."""
    while function is not None:
        yield function
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)


def _closure(function: Any) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The enclosing function has not assigned it yet.
            variables[name] = cell.cell_contents
    return variables


def constant_name(function: Function, contents: Any) -> str:
    """Return the name of the variable in the function's source that holds these contents, or ""."""
    for layer in filter(inspect.isfunction, _layers(function)):
        variables = _closure(layer) | {name: layer.__globals__.get(name) for name in layer.__code__.co_names}
        for name, value in variables.items():
            if value is not None and type(value) in (np.ndarray, Array) and value.shape == contents.shape:
                if value.dtype.kind == contents.dtype.kind:
                    if np.array_equal(np.asarray(value, contents.dtype), contents):
                        return name
    return ""


def _is_derivative(layer: Any) -> bool:
    return inspect.isfunction(layer) and layer.__globals__ is vars(derivatives)


def _headings(
    layers: Sequence[Any], name: str, arguments: list[list[Symbol]], tree: PyTreeDef
) -> list[Heading] | None:
    """Return the headings of results with the structure `tree`, or None if the layers do not tell."""
    if not any(map(_is_derivative, layers)):
        return [Heading(name + path) for path in _paths(tree)]
    layer, *inner = layers
    if not _is_derivative(layer):
        is_vmap = inspect.isfunction(layer) and layer.__code__.co_qualname.startswith("vmap.")
        found = (
            _headings(inner, name, arguments, tree) if is_vmap or isinstance(layer, PjitFunction) else None
        )
        return found and [each._replace(is_aligned=False) if is_vmap else each for each in found]
    kind, options = layer.__code__.co_name, _closure(layer)
    options |= _closure(options["both"]) if kind == "gradient" else {}
    by = [leaf for position in as_positions(options["argnums"]) for leaf in arguments[position]]
    values, aux = [], None
    if kind == "value_and_gradient":
        value_tree, tree = tree.children()
        values, aux = [Heading(name)], value_tree.children()[1] if options["has_aux"] else None
    elif options["has_aux"]:
        tree, aux = tree.children()
    count = tree.num_leaves // len(by) if by else 0
    originals = _headings(inner, name, arguments, tree_flatten_with_path(0 if count == 1 else [0] * count)[1])
    if originals is None or len(originals) != count or (aux and any(map(_is_derivative, inner))):
        return None
    slopes = [each._replace(by=(*each.by, leaf)) for each in originals for leaf in by]
    extras = [Heading("aux" + path) for path in _paths(aux)] if aux is not None else []
    return originals + extras + slopes if values else slopes + extras


def _own_name(function: Function) -> str:
    """Return the name of the function within all transformations."""
    return name_of(list(_layers(function))[-1])


def is_anonymous(function: Function) -> bool:
    """Tell whether the function has no name of its own."""
    return _own_name(function) == "<lambda>"


def headings(function: Function, arguments: list[list[Symbol]], out_tree: PyTreeDef) -> list[Heading]:
    """Return what to call each result. `arguments` holds the leaves of each positional argument."""
    name = "f" if is_anonymous(function) else _own_name(function)
    found = _headings(list(_layers(function)), name, arguments, out_tree)
    return found or [Heading("result" + path) for path in _paths(out_tree)]
