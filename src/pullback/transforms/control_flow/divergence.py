"""Types for the loops and branches in a `shard_map`, where devices may differ and go their own ways."""

from collections.abc import Hashable
from typing import Any

from pullback.core.jaxpr import Atom, Jaxpr, Literal, Var, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.staging import stage
from pullback.core.values import Array
from pullback.primitives.varying import vary

Axes = frozenset[Hashable]


def with_varying_results(jaxpr: Jaxpr, axes: tuple[Axes, ...]) -> Jaxpr:
    """Return the program whose first results vary over at least these axes."""
    is_enough = all(own <= aval.varying for own, aval in zip(axes, jaxpr.out_avals))
    return jaxpr if is_enough else _with_casts(jaxpr, axes)


@per_jaxpr
def _with_casts(jaxpr: Jaxpr, axes: tuple[Axes, ...]) -> Jaxpr:
    def cast(*args: Array) -> list[Array]:
        results = jaxpr_as_fun(jaxpr)(*args)
        return [*map(vary, results, axes), *results[len(axes) :]]

    return stage(cast, jaxpr.in_avals)


@per_jaxpr
def _communicating(jaxpr: Jaxpr) -> Axes:
    """Return the axes over which a program's devices exchange values."""
    own = [eqn.params["axis_name"] for eqn in jaxpr.eqns if eqn.invars and "axis_name" in eqn.params]
    return frozenset(own).union(*map(_communicating, subjaxprs(jaxpr)))


def diverging(programs: tuple[Jaxpr, ...], axes: Axes) -> tuple[Jaxpr, ...]:
    """Return the programs of a construct whose test varies over `axes`, with all their values varying so too.

    The transpose then sums a shared operand's cotangent afterwards, where all devices take part. Programs
    that communicate along an axis are left as they are, since the devices along it must go the same way.
    """
    if axes and (axes := axes.difference(*map(_communicating, programs))):
        return tuple([_widened(program, axes) for program in programs])
    return programs


@per_jaxpr
def _widened(jaxpr: Jaxpr, axes: Axes) -> Jaxpr:
    renamed: dict[Var, Var] = {}

    def atom(old: Atom) -> Any:
        if isinstance(old, Literal):
            return old
        return renamed.setdefault(old, type(old)(old.aval.varying_over(old.aval.varying | axes)))

    def param(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(param, value))
        return _widened(value, axes) if isinstance(value, Jaxpr) else value

    eqns = [
        eqn.replace(
            invars=list(map(atom, eqn.invars)),
            outvars=list(map(atom, eqn.outvars)),
            params={name: param(value) for name, value in eqn.params.items()},
        )
        for eqn in jaxpr.eqns
    ]
    parts = {name: list(map(atom, getattr(jaxpr, name))) for name in ("constvars", "invars", "outvars")}
    return jaxpr.replace(eqns=eqns, **parts)
