"""Dead-code elimination, exact through the primitives that contain programs."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pullback.core.jaxpr import Jaxpr, JaxprEqn, Var, per_jaxpr


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """Return the program that computes only the used outputs, and which arguments it keeps.

    Arguments marked in `instantiate` are kept whether or not they are used.
    """
    used = (used_outputs,) * len(jaxpr.outvars) if isinstance(used_outputs, bool) else tuple(used_outputs)
    kept = (instantiate,) * len(jaxpr.invars) if isinstance(instantiate, bool) else tuple(instantiate)
    pruned, used_inputs = _prune(jaxpr, used, kept)
    return pruned or jaxpr, list(used_inputs)


@per_jaxpr
def _prune(jaxpr: Jaxpr, used: tuple[bool, ...], kept: tuple[bool, ...]) -> tuple[Jaxpr | None, list[bool]]:
    outvars = list(compress(jaxpr.outvars, used))
    live = {atom for atom in outvars if isinstance(atom, Var)}
    eqns: list[JaxprEqn] = []
    for eqn in reversed(jaxpr.eqns):
        if live.isdisjoint(eqn.outvars) and not eqn.effects:
            continue
        if eqn.primitive.prune is not None:
            eqn = eqn.primitive.prune(eqn, [var in live for var in eqn.outvars])
        live.update([atom for atom in eqn.invars if isinstance(atom, Var)])
        eqns.append(eqn)
    eqns.reverse()
    used_inputs = [keep or var in live for var, keep in zip(jaxpr.invars, kept, strict=True)]
    used_consts = [var in live or not jaxpr.consts for var in jaxpr.constvars]
    if all(used) and all(used_inputs) and all(used_consts) and eqns == jaxpr.eqns:
        return None, used_inputs  # Returning the program itself would tie it in a cycle with its cache.
    pruned = jaxpr.replace(
        constvars=list(compress(jaxpr.constvars, used_consts)),
        consts=list(compress(jaxpr.consts, used_consts)),
        invars=list(compress(jaxpr.invars, used_inputs)),
        outvars=outvars,
        eqns=eqns,
    )
    return pruned, used_inputs


def without_effects(param: Any) -> Any:
    """Return a program, or a param that may hold some, without the equations that have only effects."""
    if type(param) is tuple:
        return tuple(map(without_effects, param))
    return _without_effects(param) if isinstance(param, Jaxpr) and param.effects else param


@per_jaxpr
def _without_effects(jaxpr: Jaxpr) -> Jaxpr:
    eqns = []
    for eqn in jaxpr.eqns:
        if not eqn.effects:
            eqns.append(eqn)
        elif eqn.outvars:
            params = {name: without_effects(value) for name, value in eqn.params.items()}
            eqns.append(eqn.replace(params=params, effects=eqn.primitive.effects(params)))
    return jaxpr.replace(eqns=eqns)
