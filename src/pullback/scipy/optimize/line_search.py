"""The search along a direction for a step that meets the strong Wolfe conditions."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.pytree import tree_map
from pullback.core.values import Array

# Nocedal and Wright's c1 and c2 for quasi-Newton methods.
_DECREASE, _FLATNESS = 1e-4, 0.9
# Before a minimum is bracketed, each trial goes this many times as far.
_GROWTH = 4


class Trial(NamedTuple):
    """The objective at one step along the direction."""

    step: Array
    value: Array
    slope: Array
    gradient: Array


class Search(NamedTuple):
    """`best` is the lowest acceptable trial. Once `other` is finite, a minimum lies between them."""

    best: Trial
    other: Trial
    next_step: Array
    trials: Array
    found: Array


def chosen(condition: Array, if_true: Any, if_false: Any) -> Any:
    """Return one of two pytrees."""
    return tree_map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def _between(best: Trial, other: Trial) -> Array:
    """Return the minimum of the cubic through two trials, kept away from both."""
    width = other.step - best.step
    mean = best.slope + other.slope - 3 * (other.value - best.value) / width
    root = jnp.sign(width) * jnp.sqrt(mean * mean - best.slope * other.slope)
    share = 1 - (other.slope + root - mean) / (other.slope - best.slope + 2 * root)
    fallback = jnp.where(jnp.isfinite(other.value), 0.5, 0.1)
    return best.step + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.1, 0.9), fallback)  # type: ignore[no-any-return]


def line_search(
    objective: Callable[[Array], tuple[Array, Array]],
    x: Array,
    direction: Array,
    start: Trial,
    first_step: Array,
    most_trials: int,
) -> Search:
    """Bracket a minimum and narrow the bracket, in one loop so that the objective is compiled once."""
    # Near a minimum, rounding hides the decrease and only the slopes can tell (Hager and Zhang, 2005).
    noise = 4 * dtypes.epsilon(x.dtype) * abs(start.value)

    def attempt(search: Search) -> Search:
        step, best = search.next_step, search.best
        value, gradient = objective(x + step * direction)
        trial = Trial(step, value, gradient @ direction, gradient)
        ceiling = jnp.minimum(start.value + _DECREASE * step * start.slope, best.value)
        lower = (value <= ceiling + noise) & jnp.isfinite(value) & jnp.isfinite(trial.slope)
        passed = trial.slope * jnp.sign(search.other.step - best.step) >= 0
        other = chosen(lower, chosen(passed, best, search.other), trial)
        best = chosen(lower, trial, best)
        next_step = jnp.where(other.step < inf, _between(best, other), _GROWTH * step)
        return Search(
            best, other, next_step, search.trials + 1, lower & (abs(trial.slope) <= -_FLATNESS * start.slope)
        )

    unbounded = start._replace(step=jnp.full_like(start.step, inf))
    search = Search(start, unbounded, first_step, jnp.asarray(0), jnp.asarray(False))
    return lax.while_loop(lambda search: ~search.found & (search.trials < most_trials), attempt, search)  # type: ignore[no-any-return]
