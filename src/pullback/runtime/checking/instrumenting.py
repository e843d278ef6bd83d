"""Adds checks to a jaxpr.

What is checked is the user's *operation*: a run of equations that one call on one line recorded. It has made
a NaN if its results hold one and its operands none, so what a library function does inside is its own affair.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Var, jaxprs_in, per_jaxpr, subjaxprs
from pullback.core.primitive import Primitive
from pullback.core.source import Source
from pullback.core.staging import stage
from pullback.core.tracing import ambient_set
from pullback.core.values import Array
from pullback.primitives.checks import Fault, check_elements_p
from pullback.primitives.elementwise import Elementwise
from pullback.primitives.reductions import reduce_or_p

Kinds = frozenset[str]

# These only move values, so a NaN that they give is one that was written down on purpose.
_MOVING = frozenset(
    """broadcast_in_dim concatenate convert_element_type copy dynamic_slice dynamic_update_slice name
    new_stack pad reshape rev scatter select_n slice sort squeeze stand_in stop_gradient top_k
    transpose""".split()
)
# A NaN anywhere in an operand of these shows in the result.
_SPREADING = frozenset(
    """abs add add_any broadcast_in_dim concatenate convert_element_type copy cos cumsum div dot_general erf
    exp expm1 integer_pow log log1p logistic max min mul neg reduce_max reduce_min reduce_prod reduce_sum
    reshape rev rsqrt sin sqrt square squeeze stop_gradient sub tanh transpose""".split()
)


def is_invalid(kind: str, x: Any) -> Any:
    """Tell which elements of an array, a tracer or a NumPy array are NaN, or infinite."""
    if kind == "nan":
        return x != x
    return (
        is_invalid(kind, x.real) | is_invalid(kind, x.imag) if x.dtype in dtypes.COMPLEX else abs(x) == np.inf
    )


@per_jaxpr
def has_users_lines(jaxpr: Jaxpr) -> bool:
    """Tell whether a program is more than the inside of a library function."""
    return any(eqn.source_info for eqn in jaxpr.eqns) or any(map(has_users_lines, subjaxprs(jaxpr)))


def computes(kind: str, primitive: Primitive, params: dict[str, Any]) -> bool:
    """Tell whether a primitive itself may make an invalid value."""
    if primitive.name == "gather":
        return params["fill_value"] is None and params["mode"].name == "FILL_OR_DROP"
    if primitive.name in _MOVING:
        return kind == "inf" and primitive.name == "convert_element_type"
    return "subfuns" not in params and not any(map(has_users_lines, jaxprs_in(params)))


def recorded(function: Callable[..., Any], *atoms: Atom) -> list[JaxprEqn]:
    """Return the equations that apply `function`, which has no results, to these operands."""
    with ambient_set(fold_constants=False):
        jaxpr = stage(lambda *xs: function(*xs) or [], [atom.aval for atom in atoms])
    renamed = dict(zip(jaxpr.invars, atoms, strict=True))
    return [
        eqn.replace(invars=[renamed.get(x, x) if isinstance(x, Var) else x for x in eqn.invars])
        for eqn in jaxpr.eqns
    ]


def _check_each(kind: str, fault: Fault | None, x: Array) -> None:
    check_elements_p.bind(x == 0 if kind == "div" else is_invalid(kind, x), fault=fault)


def _floats(atoms: Sequence[Any]) -> list[Var]:
    return [x for x in atoms if isinstance(x, Var) and x.aval.dtype in dtypes.INEXACT and x.aval.size]


class _Operation:
    """The equations of one call. `reads` counts the uses of each variable in the whole program."""

    def __init__(self, eqns: list[JaxprEqn], reads: Counter[Var], inherited: Source | None) -> None:
        self.eqns, self.inherited = eqns, inherited
        own = {var for eqn in eqns for var in eqn.outvars}
        inside = Counter([var for eqn in eqns for var in _floats(eqn.invars)])
        self.operands = [var for var in inside if var not in own]
        self.results = {var for var in own if reads[var] > inside[var]}

    def suspects(self, kind: str) -> dict[Var, JaxprEqn]:
        """Return the results in which the operation may make an invalid value, with equations to name."""
        makers: dict[Var, JaxprEqn] = {}
        for eqn in self.eqns:
            earlier = (makers[var] for var in eqn.invars if isinstance(var, Var) and var in makers)
            if maker := eqn if computes(kind, eqn.primitive, eqn.params) else next(earlier, None):
                makers.update(dict.fromkeys(_floats(eqn.outvars), maker))
        return {var: maker for var, maker in makers.items() if var in self.results}

    def fault(self, kind: str, eqn: JaxprEqn) -> Fault:
        return Fault(kind, eqn.params.get("name", eqn.primitive.name), eqn.source_info or self.inherited)

    def checks(self, kind: str) -> Iterator[JaxprEqn]:
        by_element = all(
            isinstance(eqn.primitive, Elementwise)
            or (eqn.primitive.name == "broadcast_in_dim" and not eqn.invars[0].aval.shape)
            for eqn in self.eqns
        )

        def check(fault: Fault, out: Array, *operands: Array) -> None:
            failed = is_invalid(kind, out)
            for x in operands:
                excuses = is_invalid(kind, x)
                if not (by_element and x.shape == out.shape):
                    excuses = reduce_or_p.apply(excuses, axes=tuple(range(x.ndim)))
                failed &= ~excuses
            check_elements_p.bind(failed, fault=fault)

        for var, maker in self.suspects(kind).items():
            yield from recorded(partial(check, self.fault(kind, maker)), var, *self.operands)

    def divisions(self) -> Iterator[tuple[Any, JaxprEqn]]:
        """Yield each divisor that is the user's own and not a library's, with its equation."""
        derived: set[Var] = set()
        for eqn in self.eqns:
            is_derived = [isinstance(x, Var) and x in derived for x in eqn.invars]
            if (
                eqn.primitive.name in ("div", "rem")
                and not is_derived[1]
                and not (eqn.source_info and eqn.source_info.is_derivative)
            ):
                yield eqn.invars[1], eqn
            if any(is_derived) or eqn.primitive.name not in _MOVING - {"select_n"}:
                derived.update(eqn.outvars)


def _covered_operands(eqn: JaxprEqn) -> Sequence[Any]:
    """Return the operands whose NaNs are sure to reach the result."""
    name = eqn.primitive.name
    if name == "dynamic_update_slice":
        return eqn.invars[1:2]
    return eqn.invars if name in _SPREADING and eqn.params.get("y") != 0 and _floats(eqn.outvars) else ()


def _screened(eqns: Sequence[JaxprEqn], suspects: set[Var], kind: str) -> set[Var]:
    """Return the suspects to look at, such that an invalid value in any other would reach one of them."""
    covered, screened = set[Var](), set[Var]()
    for eqn in reversed(eqns):
        screened.update(suspects.intersection(eqn.outvars) - covered)
        if kind == "nan" and any(var in covered or var in screened for var in eqn.outvars):
            covered.update(_floats(_covered_operands(eqn)))
    return screened


@per_jaxpr
def instrumented(jaxpr: Jaxpr, kinds: Kinds, screens: bool, inherited: Source | None = None) -> Jaxpr:
    """Return the program with a check after each operation.

    One that `screens` looks at far fewer values. It fails if the other would, and perhaps more often.
    """

    def inside(eqn: JaxprEqn, value: Any) -> Any:
        if (
            isinstance(value, tuple)
            and value
            and all(isinstance(item, Jaxpr | tuple | None) for item in value)
        ):
            items = [inside(eqn, item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        return (
            instrumented(value, kinds, screens, eqn.source_info or inherited)
            if isinstance(value, Jaxpr)
            else value
        )

    def opened(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive is check_elements_p and screens:
            return eqn.replace(invars=eqn.invars[:1], params={"fault": None})
        if not any(map(has_users_lines, jaxprs_in(eqn.params))):
            return eqn
        params = {name: inside(eqn, value) for name, value in eqn.params.items()}
        return eqn.replace(
            params=params, effects=eqn.effects.union(*[each.effects for each in jaxprs_in(params)])
        )

    reads = Counter([var for eqn in jaxpr.eqns for var in _floats(eqn.invars)] + _floats(jaxpr.outvars))
    runs = groupby(jaxpr.eqns, lambda eqn: eqn.source_info and eqn.source_info[:2])
    operations = [_Operation(list(run), reads, inherited) for _, run in runs]
    values = sorted(kinds & {"nan", "inf"})
    screened = {
        kind: _screened(jaxpr.eqns, {var for each in operations for var in each.suspects(kind)}, kind)
        for kind in values
        if screens
    }
    eqns: list[JaxprEqn] = []
    for operation in operations:
        eqns += map(opened, operation.eqns)
        for divisor, eqn in operation.divisions() if "div" in kinds else ():
            eqns += recorded(
                partial(_check_each, "div", None if screens else operation.fault("div", eqn)), divisor
            )
        for kind in values:
            if not screens:
                eqns += operation.checks(kind)
                continue
            for var in [var for eqn in operation.eqns for var in eqn.outvars if var in screened[kind]]:
                eqns += recorded(partial(_check_each, kind, None), var)
    return jaxpr.replace(eqns=eqns)
