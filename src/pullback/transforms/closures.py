"""Turns the traced values that a function closes over into arguments."""

from collections.abc import Sequence
from typing import Any

from pullback.core.jaxpr import Jaxpr, Var, jaxpr_as_fun, per_jaxpr
from pullback.core.pytree import tree_flatten
from pullback.core.staging import hoist_tracers
from pullback.core.types import ShapedArray
from pullback.core.values import to_user
from pullback.transforms.arguments import Function, abstract_value, name_of, trace_function


def closure_convert_flat(name: str, fun: Function, example_args: Sequence[Any]) -> tuple[Function, list[Any]]:
    """Like `closure_convert`, for the transformation `name`."""
    leaves, in_tree = tree_flatten((tuple(example_args), {}))
    jaxpr, out_tree = trace_function(name, fun, in_tree, list(map(abstract_value, leaves)))
    jaxpr, tracers = hoist_tracers(jaxpr)
    count, closed, function_name = len(example_args), len(tracers), name_of(fun)

    def converted(*args: Any) -> Any:
        leaves, found = tree_flatten((args[:count], {}))
        if found != in_tree or len(args) != count + closed:
            raise ValueError(
                f"{name}: {function_name} takes arguments like its examples, {in_tree.children()[0]}, and "
                f"then the {closed} values that it closed over, but it was given {tree_flatten(args)[1]}."
            )
        return out_tree.unflatten(map(to_user, jaxpr_as_fun(jaxpr)(*args[count:], *leaves)))

    return converted, tracers


def closure_convert(fun: Function, *example_args: Any) -> tuple[Function, list[Any]]:
    """Return `fun` with the traced values that it closes over as further arguments, and those values."""
    return closure_convert_flat("closure_convert", fun, example_args)


@per_jaxpr
def among(jaxpr: Jaxpr, avals: tuple[ShapedArray, ...], places: tuple[int, ...]) -> Jaxpr:
    """Return the program with leading arguments of types `avals`, of which its own first are at `places`."""
    own = dict(zip(places, jaxpr.invars))
    return jaxpr.replace(
        invars=[own.get(at) or Var(aval) for at, aval in enumerate(avals)] + jaxpr.invars[len(places) :]
    )


def hoist_together(jaxprs: Sequence[Jaxpr]) -> tuple[tuple[Jaxpr, ...], list[Any]]:
    """Return the programs with all tracers that any closes over as their first arguments, and the tracers."""
    hoisted = list(map(hoist_tracers, jaxprs))
    tracers = {id(tracer): tracer for _, own in hoisted for tracer in own}
    places, avals = {key: at for at, key in enumerate(tracers)}, tuple(x.aval for x in tracers.values())
    return tuple(among(jaxpr, avals, tuple(places[id(x)] for x in own)) for jaxpr, own in hoisted), list(
        tracers.values()
    )
