"""The Dormand-Prince pair of orders 5 and 4 on a vector, with adaptive steps and dense output of order 4."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pullback import lax
from pullback import numpy as jnp
from pullback.core.pytree import tree_map
from pullback.core.values import Array

_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
# The last row also gives the solution, so a step's last slope is the first of the next.
_COUPLING = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The quartic term that is added to the cubic Hermite interpolant of a step.
_BULGE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0


class Control(NamedTuple):
    """The tolerances of a step, the most steps between two outputs, and the longest step."""

    rtol: float
    atol: float
    mxstep: float
    hmax: float


class _State(NamedTuple):
    time: Array
    y: Array
    slope: Array
    next_step: Array
    last_step: Array
    # The last step's interpolant, as the coefficients that `_interpolate` takes.
    shape: tuple[Array, ...]


def _combination(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)
    return sum(rest, first)


def _root_mean_square(x: Array) -> Any:
    return jnp.sqrt(jnp.mean(jnp.abs(x) ** 2))


def _interpolate(state: _State, time: Array) -> Any:
    behind = ((state.time - time) / state.last_step).astype(state.y.dtype)
    ahead, (change, lead, bend, bulge) = 1 - behind, state.shape
    return state.y - behind * (change - ahead * (lead + ahead * (bend + behind * bulge)))


def solve(field: Callable[[Array, Array], Array], y0: Array, times: Array, control: Control) -> Array:
    """Return the solution of `dy/dt = field(y, t)` at `times`, or NaN at those that it does not reach."""
    # Integrating in the variable `sign * t` lets time run either way.
    sign = jnp.where(times[-1] < times[0], -1, 1).astype(times.dtype)
    times, limits = sign * times, jnp.finfo(times.dtype)

    def slope_at(y: Array, time: Array) -> Any:
        return sign.astype(y.dtype) * field(y, sign * time)

    def attempt(state: _State) -> _State:
        # A step of a few units of the time's last place cannot be refined, so it counts whatever its error.
        shortest = 4 * limits.eps * jnp.abs(state.time) + limits.tiny
        wanted = jnp.maximum(jnp.minimum(state.next_step, control.hmax), shortest)
        end = jnp.minimum(state.time + wanted, times[-1])
        step = end - state.time
        h, slopes = step.astype(y0.dtype), [state.slope]
        for node, row in zip(_NODES, _COUPLING, strict=True):
            y = state.y + h * _combination(row, slopes)
            slopes.append(slope_at(y, state.time + node * step))
        allowed = control.atol + control.rtol * jnp.maximum(jnp.abs(state.y), jnp.abs(y))
        estimate = h * _combination(_ERROR, slopes)
        error = _root_mean_square(jnp.where(estimate == 0, 0, estimate / allowed.astype(y.dtype)))
        is_finite = jnp.isfinite(y).all() & jnp.isfinite(slopes[-1]).all()
        error = jnp.where(is_finite & ~jnp.isnan(error), error, jnp.inf).astype(step.dtype)
        # Rounding may have lengthened the step, which must not keep a refused one from shrinking.
        next_step = jnp.minimum(step, wanted) * jnp.clip(_SAFETY * error**-0.2, _MOST_SHRINKING, _MOST_GROWTH)
        change = y - state.y
        lead = h * state.slope - change
        shape = change, lead, change - h * slopes[-1] - lead, h * _combination(_BULGE, slopes)
        # Where not even the shortest step is finite, a time of NaN ends the integration.
        stuck = state.next_step <= shortest
        taken = _State(jnp.where(is_finite, end, jnp.nan), y, slopes[-1], next_step, step, shape)
        refused = state._replace(next_step=next_step)
        return tree_map(partial(jnp.where, (error <= 1) | stuck), taken, refused)  # type: ignore[no-any-return]

    def advance(state: _State, interval: tuple[Array, Array]) -> tuple[_State, Array]:
        previous, target = interval
        target = jnp.where(previous <= target, target, jnp.nan)
        _, state = lax.while_loop(
            lambda pair: (pair[1].time < jnp.minimum(target, times[-1])) & (pair[0] < control.mxstep),
            lambda pair: (pair[0] + 1, attempt(pair[1])),
            (0, state),
        )
        return state, jnp.where(target <= state.time, _interpolate(state, target), jnp.nan)

    slope = slope_at(y0, times[0])
    scale = (control.atol + control.rtol * jnp.abs(y0)).astype(y0.dtype)
    # The time in which the solution changes by a hundredth. The controller soon corrects a poor guess.
    guess = 0.01 * _root_mean_square(y0 / scale) / _root_mean_square(slope / scale)
    span = times[-1] - times[0]
    first_step = jnp.where((guess > 0) & (guess < span), guess, 1e-4 * span).astype(times.dtype)
    start = _State(times[0], y0, slope, first_step, jnp.ones_like(span), (jnp.zeros_like(y0),) * 4)
    _, later = lax.scan(advance, start, (lax.cummax(times)[:-1], times[1:]))
    return jnp.concatenate([y0[None], later])
