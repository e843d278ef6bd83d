"""`odeint`: ordinary differential equations, differentiated by solving their adjoint equation backwards."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import cut, interleave, partition
from pullback.core.pytree import tree_flatten
from pullback.core.staging import hoist_tracers, stage
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.experimental.dormand_prince import Control, solve
from pullback.flatten_util import ravel_pytree
from pullback.primitives.elementwise import convert
from pullback.transforms.arguments import Function, flatten_arrays, name_of, trace_function
from pullback.transforms.batching import vmap
from pullback.transforms.calls import jit_p
from pullback.transforms.custom_vjp import custom_vjp
from pullback.transforms.derivatives import vjp

__all__ = ["odeint"]

# From a vector, a time and a list of parameters to the vector's rate of change.
Field = Callable[[Array, Array, Sequence[Array]], Array]


def _solution(field: Field, control: Control, y0: Array, times: Array, parameters: Sequence[Array]) -> Array:
    return solve(lambda y, time: field(y, time, parameters), y0, times, control)


_trajectory = custom_vjp(_solution, nondiff_argnums=(0, 1))


def _forward(field: Field, control: Control, y0: Array, times: Array, parameters: Sequence[Array]) -> Any:
    ys = _trajectory(field, control, y0, times, parameters)
    return ys, (ys, times, parameters)


def _backward(field: Field, control: Control, residuals: Any, cotangents: Array) -> Any:
    ys, times, parameters = residuals
    inexact = [parameter.dtype in dtypes.INEXACT for parameter in parameters]
    start = cotangents[-1], list(map(jnp.zeros_like, partition(inexact, parameters)[1]))
    _, unravel = ravel_pytree((ys[0], *start))

    def adjoint_field(vector: Array, time: Array, parameters: Sequence[Array]) -> Array:
        (y, adjoint, _), (fixed, varied) = unravel(vector), partition(inexact, parameters)
        slope, pull = vjp(lambda y, varied: field(y, time, interleave(inexact, fixed, varied)), y, varied)
        return ravel_pytree((slope, *pull(-adjoint)))[0]

    def step_back(carry: Any, interval: Any) -> Any:
        # Restarting from the stored solution keeps errors from growing where the reversed flow is unstable.
        y, later, earlier, cotangent = interval
        vector, _ = ravel_pytree((y, *carry))
        end = _trajectory(adjoint_field, control, vector, jnp.stack([later, earlier]), parameters)[1]
        _, adjoint, totals = unravel(end)
        return (adjoint + cotangent, totals), None

    intervals = ys[1:], times[1:], times[:-1], cotangents[:-1]
    (adjoint, totals), _ = lax.scan(step_back, start, intervals, reverse=True)
    # A later output time slides that output along the flow. A later start holds all other outputs back.
    weights = jnp.concatenate([(cotangents[0] - adjoint)[None], cotangents[1:]])
    slopes = vmap(field, (0, 0, None))(ys, times, parameters)
    by_time = jnp.sum(weights * slopes, axis=1).real.astype(times.dtype)
    return adjoint, by_time, interleave(inexact, [None] * len(inexact), totals)


_trajectory.defvjp(_forward, _backward)


@per_jaxpr
def _program(rate: Jaxpr, closed: int, leaves: int, times: ShapedArray, control: Control) -> Jaxpr:
    """Return the solver for `rate`, which takes closed-over values, the state, the time and the rest."""

    def solver(*inputs: Array) -> list[Array]:
        closed_over, state, (times,), rest = cut(inputs, closed, leaves, 1)
        y0, unravel = ravel_pytree(state)

        def field(y: Array, time: Array, parameters: Sequence[Array]) -> Array:
            rates = jaxpr_as_fun(rate)(*parameters[:closed], *unravel(y), time, *parameters[closed:])
            return convert(ravel_pytree(rates)[0], y0.dtype, False)

        return vmap(unravel)(_trajectory(field, control, y0, times, closed_over + rest))  # type: ignore[no-any-return]

    avals = rate.in_avals
    avals[closed + leaves] = times
    return stage(solver, avals)


def _checked_times(t: Any) -> Array:
    times = jnp.asarray(t)
    if times.dtype not in dtypes.FLOATING:
        raise TypeError(f"odeint: t must be an array of floats, but it is {times.aval}. Convert it.")
    if times.ndim != 1 or not times.size:
        raise ValueError(f"odeint: t is {times.aval}, but must be a vector that begins with the time of y0.")
    if not isinstance(times, Tracer):
        gaps = np.diff(np.asarray(times))
        if (gaps > 0).any() and (gaps < 0).any():
            raise ValueError("odeint: the times t both rise and fall. Sort them.")
    return convert(times, times.dtype, False)


def odeint(
    func: Function,
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Return the solution of `dy/dt = func(y, t, *args)` from the tree `y0` at `t[0]`, at the times `t`.

    Times may rise or fall. The result is NaN at times that the solution does not reach: after it blows up, or
    after `mxstep` steps between two outputs. No step is longer than `hmax`. Derivatives are in reverse mode.
    """
    control = Control(*map(float, (rtol, atol, mxstep, hmax)))
    if not (min(rtol, atol) >= 0 and max(rtol, atol) > 0 and hmax > 0):
        raise ValueError(f"odeint was given {control}. It needs a positive tolerance and a positive hmax.")
    times = _checked_times(t)
    state, treedef = flatten_arrays(y0, "odeint: y0")
    state = [
        convert(x, x.dtype if x.dtype in dtypes.INEXACT else dtypes.default_float(), False) for x in state
    ]
    rest, args_tree = flatten_arrays(args, "odeint: args")
    _, in_tree = tree_flatten(((treedef.unflatten(state), times, *args_tree.unflatten(rest)), {}))
    avals = [*(x.aval for x in state), times.aval.update(()), *(x.aval for x in rest)]
    rate, closed_over = hoist_tracers(trace_function("odeint", func, in_tree, avals)[0])
    _check_rate(name_of(func), [x.aval for x in state], rate.out_avals)
    program = _program(rate, len(closed_over), len(state), times.aval, control)
    return treedef.unflatten(jit_p.bind(*closed_over, *state, times, *rest, jaxpr=program, name="odeint"))


def _check_rate(name: str, state: Sequence[ShapedArray], rates: Sequence[ShapedArray]) -> None:
    sizes = [sum(aval.size for aval in avals) for avals in (state, rates)]
    complex_state, complex_rates = (any(x.dtype in dtypes.COMPLEX for x in avals) for avals in (state, rates))
    if sizes[0] != sizes[1] or (complex_rates and not complex_state):
        raise TypeError(
            f"odeint: {name} returns {list(map(str, rates))} for the state {list(map(str, state))}. "
            "It must return one rate for each element, and complex rates need a complex y0."
        )
