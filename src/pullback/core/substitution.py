"""Gives the symbols in a program values, which may be other symbolic sizes."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pullback.core.dimensions import Dimension, Size, Symbol, evaluate, symbols_in
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var, per_jaxpr
from pullback.core.types import ShapedArray

# The name and the value of each symbol.
Sizes = tuple[tuple[str, Size], ...]


def substituted(value: Any, values: Mapping[str, Size]) -> Any:
    """Return a size, a type, a program or a tuple of such with the symbols replaced."""
    if type(value) is Dimension:
        return evaluate(value, values)
    if isinstance(value, ShapedArray):
        return value.update([evaluate(size, values) for size in value.shape])
    if isinstance(value, Jaxpr):
        return jaxpr_at(value, tuple(values.items()))
    if isinstance(value, tuple):
        items = [substituted(item, values) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def unknowns_of(jaxpr: Jaxpr) -> tuple[Symbol, ...]:
    """Return the symbols in the shapes of a program's arguments."""
    found = {symbol for aval in jaxpr.in_avals for size in aval.shape for symbol in symbols_in(size)}
    return tuple(sorted(found, key=lambda symbol: symbol.name))


def jaxpr_at(jaxpr: Jaxpr, sizes: Sizes) -> Jaxpr:
    """Return the program for these values of its symbols."""
    return _jaxpr_at(jaxpr, sizes) if sizes else jaxpr


@per_jaxpr
def _jaxpr_at(jaxpr: Jaxpr, sizes: Sizes) -> Jaxpr:
    values, renamed = dict(sizes), dict[Var, Var]()

    def atom(old: Atom) -> Any:
        if isinstance(old, Literal):
            return old
        if old not in renamed:
            renamed[old] = type(old)(substituted(old.aval, values))
        return renamed[old]

    def param(name: str, value: Any) -> Any:
        if name.endswith("jaxpr_fun"):  # A rule that is traced when it is first needed.
            return cache(lambda *args: substituted(value(*args), values))
        return substituted(value, values)

    def params(eqn: JaxprEqn) -> dict[str, Any]:
        plain = {name: param(name, value) for name, value in eqn.params.items()}
        # A primitive whose params hold functions of symbolic types has the rule `with_sizes(eqn, values)`.
        return (
            plain | eqn.primitive.with_sizes(eqn, values) if hasattr(eqn.primitive, "with_sizes") else plain
        )

    eqns = [
        eqn.replace(
            invars=list(map(atom, eqn.invars)),
            outvars=list(map(atom, eqn.outvars)),
            params=params(eqn),
        )
        for eqn in jaxpr.eqns
    ]
    parts = {name: list(map(atom, getattr(jaxpr, name))) for name in ("constvars", "invars", "outvars")}
    return jaxpr.replace(eqns=eqns, **parts)
