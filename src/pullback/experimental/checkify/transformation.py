"""`checkify`: carries the first failure through a program as data.

The state is a list: the number of the message that failed, and then the values for all messages.
"""

from collections.abc import Iterator, Sequence, Set
from functools import cache, partial
from typing import Any

from pullback.core import dtypes
from pullback.core.config import override, settings
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in, per_jaxpr
from pullback.core.lists import cut
from pullback.core.primitive import as_list
from pullback.core.pytree import tree_flatten
from pullback.core.staging import stage
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, constant, to_user
from pullback.experimental.checkify.checks import CHECKS, check_first_failure, check_p
from pullback.experimental.checkify.errors import (
    CATEGORIES,
    PASSED,
    Error,
    ErrorCategory,
    Message,
    per_message,
    user_checks,
)
from pullback.lax.collectives import all_gather
from pullback.parallel.map_primitive import run_on_grid, shard_map_p
from pullback.primitives.checks import CHECKED, check_elements_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.structure import broadcast_in_dim, full
from pullback.runtime.checking.instrumenting import instrumented, recorded
from pullback.transforms.arguments import FlatFunction, Function, check_callable, like, name_of
from pullback.transforms.calls import Call
from pullback.transforms.control_flow.branches import cond_p
from pullback.transforms.control_flow.loops import while_loop
from pullback.transforms.control_flow.programs import regrouped
from pullback.transforms.control_flow.scan_primitive import scan_p
from pullback.transforms.control_flow.while_primitive import while_p
from pullback.transforms.custom_calls import CustomCall

Messages = tuple[Message, ...]
Arrays = list[Array]


def checkify(f: Function, errors: Set[ErrorCategory] = user_checks) -> Any:
    """Return the function that gives `(error, f(...))`, where `error` holds the first check that failed."""
    check_callable("checkify", f)
    kinds = frozenset([kind for kind, category in CATEGORIES.items() if category in errors])

    @like(f)
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Any]:
        flat = FlatFunction(lambda: f(*args, **kwargs), tree_flatten(())[1], name=name_of(f))
        with override("checks", settings.checks | kinds):
            jaxpr = stage(flat, [])
        jaxpr = jaxpr if user_checks <= errors else _without_checks(jaxpr)
        jaxpr = _as_user_checks(instrumented(jaxpr, kinds, False)) if kinds else jaxpr
        messages = tuple(dict.fromkeys(_messages_in(jaxpr)))
        state = [constant(PASSED, dtypes.INT32), *[full(aval, 0) for aval in _state_types(messages)[1:]]]
        outs, (number, *values) = _run(jaxpr, messages, [], state)
        return Error(messages, number, values), flat.out_tree.unflatten(map(to_user, outs))

    return checked


def _as_user_checks(param: Any) -> Any:
    """Return a program, or a param that may hold some, with a `check` for each automatic check."""
    if type(param) is tuple:
        return tuple(map(_as_user_checks, param))
    if not isinstance(param, Jaxpr) or CHECKED not in param.effects:
        return param
    eqns: list[JaxprEqn] = []
    for eqn in param.eqns:
        if eqn.primitive is check_elements_p:
            eqns += recorded(partial(check_first_failure, eqn.params["fault"]), *eqn.invars)
        elif CHECKED in eqn.effects:
            params = {name: _as_user_checks(value) for name, value in eqn.params.items()}
            eqns.append(eqn.replace(params=params, effects=eqn.effects - {CHECKED} | {CHECKS}))
        else:
            eqns.append(eqn)
    return param.replace(eqns=eqns)


def _messages_in(jaxpr: Jaxpr) -> Iterator[Message]:
    for eqn in jaxpr.eqns:
        if eqn.primitive is check_p:
            yield eqn.params["message"]
        elif CHECKS in eqn.effects:
            for inner in jaxprs_in(eqn.params):
                yield from _messages_in(inner)


def _state_types(messages: Messages) -> list[ShapedArray]:
    return [array_type((), dtypes.INT32), *[aval for message in messages for aval in message.avals]]


def _run(jaxpr: Jaxpr, messages: Messages, args: Sequence[Array], state: Arrays) -> tuple[Arrays, Arrays]:
    """Return a program's results and the state after it."""
    values: dict[Var, Array] = dict(zip(jaxpr.all_invars, [*jaxpr.consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> Arrays:
        return [atom.array if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        if CHECKS in eqn.effects:
            outs, state = _checked_equation(eqn, messages, read(eqn.invars), state)
        else:
            outs = _bound(eqn, read(eqn.invars))
        values.update(zip(eqn.outvars, outs, strict=True))
    return read(jaxpr.outvars), state


def _bound(eqn: JaxprEqn, args: Arrays) -> Arrays:
    primitive = eqn.primitive
    return list(as_list(primitive, primitive.bind(*args, **primitive.get_bind_params(eqn.params))))


@per_jaxpr
def _threaded(jaxpr: Jaxpr, messages: Messages) -> Jaxpr:
    """Return the program with the state after its arguments and after its results."""

    def threaded(*args: Array) -> Arrays:
        outs, state = _run(jaxpr, messages, *cut(args, len(jaxpr.invars)))
        return outs + state

    return stage(threaded, jaxpr.in_avals + _state_types(messages))


def _checked_equation(eqn: JaxprEqn, messages: Messages, args: Arrays, state: Arrays) -> Sequence[Arrays]:
    primitive, params, count = eqn.primitive, eqn.params, len(eqn.outvars)
    if primitive is check_p:
        return [], _noted(messages, messages.index(params["message"]), args, state)
    if isinstance(primitive, Call):
        return cut(
            primitive.bind(*args, *state, **params | {"jaxpr": _threaded(params["jaxpr"], messages)}), count
        )
    if primitive is cond_p:
        branches = tuple([_threaded(branch, messages) for branch in params["branches"]])
        return cut(cond_p.bind(*args, *state, branches=branches), count)
    if primitive is scan_p:
        return _checked_scan(params, messages, args, state)
    if primitive is while_p:
        return _checked_while(params, messages, args, state)
    if primitive is shard_map_p:
        return _checked_map(params, messages, args, state)
    if isinstance(primitive, CustomCall) and eqn.effects == {CHECKS}:
        # The results must come from the call itself, or they would lose their custom derivative.
        state = _run(params["call_jaxpr"], messages, list(map(stop_gradient_p.apply, args)), state)[1]
        return _bound(_equation_without_checks(eqn), args), state
    raise NotImplementedError(
        f"checkify: a check inside {primitive.name}{' beside a callback' * (len(eqn.effects) > 1)} is not "
        "supported. Check its arguments or its results instead."
    )


def _noted(messages: Messages, number: int, args: Arrays, state: Arrays) -> Arrays:
    (failed, *values), kept = args, per_message(messages, state[1:])
    is_first = failed & (state[0] == PASSED)
    kept[number] = [
        select(broadcast_in_dim(is_first, old.shape, ()), convert(stop_gradient_p.apply(new), old.dtype), old)
        for new, old in zip(values, kept[number], strict=True)
    ]
    return [select(is_first, constant(number, dtypes.INT32), state[0]), *[x for own in kept for x in own]]


def _checked_scan(params: Any, messages: Messages, args: Arrays, state: Arrays) -> Sequence[Arrays]:
    jaxpr, carries = params["jaxpr"], params["num_carry"]
    leading, xs = cut(args, params["num_consts"] + carries)
    results = carries, len(jaxpr.outvars) - carries
    body = regrouped(_threaded(jaxpr, messages), (len(leading), len(xs)), (0, 2, 1), results, (0, 2, 1))
    outs = scan_p.bind(*leading, *state, *xs, **params | {"jaxpr": body, "num_carry": carries + len(state)})
    last, state, ys = cut(outs, carries, len(state))
    return last + ys, state


def _checked_while(params: Any, messages: Messages, args: Arrays, state: Arrays) -> Sequence[Arrays]:
    test_consts, body_consts, initial = cut(args, params["cond_nconsts"], params["body_nconsts"])

    def tested(carries: Arrays, state: Arrays) -> Any:
        [running], state = _run(params["cond_jaxpr"], messages, test_consts + carries, state)
        return running, carries, state

    def step(loop: Any) -> Any:
        return tested(*_run(params["body_jaxpr"], messages, body_consts + loop[1], loop[2]))

    return while_loop(lambda loop: loop[0], step, tested(initial, state))[1:]  # type: ignore[no-any-return]


def _checked_map(params: Any, messages: Messages, args: Arrays, state: Arrays) -> Sequence[Arrays]:
    jaxpr, grid = params["jaxpr"], params["grid"]

    def agreed(*blocks: Array) -> Arrays:
        outs, own = _run(jaxpr, messages, *cut(blocks, len(jaxpr.invars)))
        states = all_gather(own, grid.names, to="invarying")
        first = (states[0] != PASSED).argmax()
        return outs + [x[first] for x in states]

    with grid.entered():
        body = stage(agreed, jaxpr.in_avals + [x.aval for x in state])
    whole = [((),) * x.ndim for x in state]
    specs = [*params["in_specs"], *whole], [*params["out_specs"], *whole]
    return cut(run_on_grid(body, grid, args + state, *specs), len(jaxpr.outvars))


def _without_checks(jaxpr: Jaxpr) -> Jaxpr:
    eqns = [eqn for eqn in jaxpr.eqns if eqn.primitive is not check_p]
    return jaxpr.replace(
        eqns=[_equation_without_checks(eqn) if CHECKS in eqn.effects else eqn for eqn in eqns]
    )


def _equation_without_checks(eqn: JaxprEqn) -> JaxprEqn:
    def stripped(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(stripped, value))
        return _without_checks(value) if isinstance(value, Jaxpr) else value

    params = {name: stripped(value) for name, value in eqn.params.items()}
    if rule := params.get("jvp_jaxpr_fun"):
        params["jvp_jaxpr_fun"] = cache(lambda nonzero: stripped(rule(nonzero)))
    return eqn.replace(params=params, effects=eqn.effects - {CHECKS})
