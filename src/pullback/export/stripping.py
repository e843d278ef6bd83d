"""Takes the Python out of a program, which leaves only primitives that a file can hold."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pullback.core.dimensions import Dimension, Symbol, symbols_in
from pullback.core.jaxpr import Jaxpr, JaxprEqn
from pullback.core.primitive import Primitive, as_list
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import stage
from pullback.core.substitution import unknowns_of
from pullback.core.tracing import Tracer, ambient_set
from pullback.core.types import ShapedArray
from pullback.export.catalogue import lookup
from pullback.primitives.checks import check_elements_p
from pullback.primitives.slicing import pad
from pullback.primitives.structure import reshape
from pullback.transforms.calls import jit_p
from pullback.transforms.control_flow.while_reversal import new_stack_p
from pullback.transforms.custom_calls import CustomCall
from pullback.transforms.guards import stand_in_p

# These primitives stay out of the format. Their plain forms have the same derivatives.
_PLAIN_FORMS: dict[Primitive, Callable[..., Any]] = {
    # It leaves rows unwritten, through which a file could read the memory of the process.
    new_stack_p: lambda x, *, slots: pad(
        reshape(x, (1, *x.shape)), 0, [(0, slots - 1, 0)] + [(0, 0, 0)] * x.ndim
    ),
    # It serves only run-time checks.
    stand_in_p: lambda taken, x: x,
}


class Stripped(NamedTuple):
    """A program that a file can hold. If it `lost_rules`, its own derivative is not the function's."""

    jaxpr: Jaxpr
    lost_rules: bool


def strip(name: str, jaxpr: Jaxpr) -> Stripped:
    """Return the program of the function `name` with each custom call replaced by what it computes."""
    stripper = _Stripper(name, set(unknowns_of(jaxpr)))
    return Stripped(stripper.program(_without_dead_code(jaxpr)), stripper.lost_rules)


def _without_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    return dce_jaxpr(jaxpr, True, instantiate=True)[0]


def _staged(definition: Callable[..., Any], eqn: JaxprEqn) -> Jaxpr:
    with ambient_set(fold_constants=False):
        return stage(lambda *xs: as_list(eqn.primitive, definition(*xs)), [atom.aval for atom in eqn.invars])


class _Stripper:
    def __init__(self, name: str, symbols: set[Symbol]) -> None:
        self.name, self.symbols, self.lost_rules = name, symbols, False
        self.done: dict[Jaxpr, Jaxpr] = {}

    def program(self, jaxpr: Jaxpr) -> Jaxpr:
        if jaxpr not in self.done:
            for const in jaxpr.consts:
                if isinstance(const, Tracer):
                    raise TypeError(
                        f"export: {self.name} closes over a traced value of type {const.aval}, which cannot "
                        "be stored. Pass the value as an argument."
                    )
            self.done[jaxpr] = jaxpr.replace(eqns=list(map(self.equation, jaxpr.eqns)))
        return self.done[jaxpr]

    def equation(self, eqn: JaxprEqn) -> JaxprEqn:
        primitive, params = eqn.primitive, eqn.params
        if (found := lookup(primitive.name)) is not None and found[0] is primitive:
            params = {name: self.param(value) for name, value in params.items()}
            if "preferred_element_type" in params:  # Without it, the result's dtype follows jax_enable_x64.
                params["preferred_element_type"] = eqn.outvars[0].aval.dtype
            return eqn.replace(params=params)
        if primitive in _PLAIN_FORMS:
            body = _staged(partial(_PLAIN_FORMS[primitive], **params), eqn)
        else:
            self.lost_rules = True
            body = params["call_jaxpr"] if isinstance(primitive, CustomCall) else self.expansion(eqn)
        return eqn.replace(primitive=jit_p, params={"jaxpr": self.program(body), "name": primitive.name})

    def param(self, value: Any) -> Any:
        if isinstance(value, Jaxpr):
            return self.program(value)
        if type(value) is Dimension and (unknown := set(symbols_in(value)) - self.symbols):
            raise ValueError(
                f"export: {self.name} uses the symbolic dimension {unknown.pop().name}, which is in no "
                "argument's shape or is of another scope. Take it from an argument, as in x.shape[0]."
            )
        return tuple(map(self.param, value)) if type(value) is tuple else value

    def expansion(self, eqn: JaxprEqn) -> Jaxpr:
        primitive = eqn.primitive
        where = f"export: {self.name} uses {primitive.name}" + f" at {eqn.source_info}" * bool(
            eqn.source_info
        )
        if primitive is check_elements_p:
            raise NotImplementedError(
                f"{where}, the run-time check of an index, which cannot be stored. Export the function "
                "outside `checking`."
            )
        if eqn.effects or "callback" in eqn.params:
            raise NotImplementedError(
                f"{where}, which calls Python or has effects, and serialization of host callbacks is not "
                "possible. Export the function without callbacks, debug prints and run-time checks."
            )
        if primitive.expand is None:
            raise NotImplementedError(
                f"{where}, which is not defined by primitives that can be stored. If the primitive is your "
                "own, define it with mlir.register_lowering and mlir.lower_fun."
            )
        jaxpr = _staged(partial(primitive.expand, **eqn.params), eqn)
        expected = [var.aval for var in eqn.outvars]
        if len(expected) != len(jaxpr.outvars) or not all(
            map(ShapedArray.matches, expected, jaxpr.out_avals)
        ):
            raise TypeError(
                f"{where}, whose lowering gives {jaxpr.out_avals}, but whose abstract evaluation gave "
                f"{expected}. Make the two agree."
            )
        return _without_dead_code(jaxpr)
