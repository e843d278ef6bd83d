"""Minimisation by BFGS, with a full inverse Hessian or with the last few steps."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from pullback import lax
from pullback import numpy as jnp
from pullback.core.values import Array, ArrayLike
from pullback.scipy.optimize.line_search import Trial, chosen, line_search
from pullback.scipy.special.promotion import promote_real
from pullback.transforms.derivatives import value_and_grad

_RUNNING, _CONVERGED, _OUT_OF_STEPS, _NO_PROGRESS, _SEARCH_FAILED = -1, 0, 1, 3, 5
_LIMITED = "l-bfgs-experimental-do-not-rely-on-this"
_SHARED: dict[str, Any] = {"maxiter": None, "norm": inf, "gtol": 1e-5}
_OPTIONS: dict[str, dict[str, Any]] = {
    "bfgs": _SHARED | {"line_search_maxiter": 20},
    _LIMITED: _SHARED
    | {"maxcor": 10, "ftol": 2.220446049250313e-09, "maxfun": None, "maxgrad": None, "maxls": 20},
}


class OptimizeResults(NamedTuple):
    """What `minimize` found.

    `status` is 0 after convergence, 1 at a limit on steps or evaluations, 3 if no lower point was found,
    and 5 if the objective kept falling steeply along a line.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array | None
    nfev: Array
    njev: Array
    nit: Array


class _Curvature(NamedTuple):
    """An estimate of the inverse Hessian: how it starts, multiplies a vector, and learns from a step."""

    start: Any
    times: Callable[[Any, Array], Array]
    updated: Callable[[Any, Array, Array], Any]


def _full_matrix(x: Array) -> _Curvature:
    def updated(inverse: Array, step: Array, change: Array) -> Array:
        image, scaled = inverse @ change, step / (change @ step)
        cross = jnp.outer(scaled, (step + (change @ image) * scaled) / 2 - image)
        return inverse + (cross + cross.T)  # type: ignore[no-any-return]

    return _Curvature(jnp.eye(x.size, dtype=x.dtype), jnp.matmul, updated)


def _last_steps(x: Array, count: int) -> _Curvature:
    """Nocedal's two loops. The places that are not filled yet hold zeros, which change nothing."""

    def times(memory: Any, vector: Array) -> Array:
        history, scale = memory

        def backward(vector: Array, entry: Any) -> tuple[Array, Array]:
            step, change, weight = entry
            share = weight * (step @ vector)
            return vector - share * change, share

        def forward(vector: Array, entry: Any) -> tuple[Array, None]:
            (step, change, weight), share = entry
            return vector + (share - weight * (change @ vector)) * step, None

        vector, shares = lax.scan(backward, vector, history, reverse=True)
        return lax.scan(forward, scale * vector, (history, shares))[0]  # type: ignore[no-any-return]

    def updated(memory: Any, step: Array, change: Array) -> Any:
        entry = step, change, 1 / (change @ step)
        history = [jnp.concatenate([old[1:], new[None]]) for old, new in zip(memory[0], entry)]
        return history, (change @ step) / (change @ change)

    vectors = jnp.zeros((count, x.size), x.dtype)
    return _Curvature(([vectors, vectors, jnp.zeros(count, x.dtype)], jnp.ones((), x.dtype)), times, updated)


def _descend(objective: Any, x: Array, curvature: _Curvature, options: dict[str, Any]) -> OptimizeResults:
    most_steps = 200 * x.size if options["maxiter"] is None else options["maxiter"]
    most_evaluations = min(
        [options[name] for name in ("maxfun", "maxgrad") if options.get(name)], default=inf
    )
    most_trials = options["maxls" if "maxls" in options else "line_search_maxiter"]

    def judged(state: OptimizeResults, settled: Any = False, trouble: Any = _RUNNING) -> OptimizeResults:
        converged = (jnp.linalg.norm(state.jac, options["norm"]) <= options["gtol"]) & jnp.isfinite(
            state.fun
        ) | settled
        spent = (state.nit >= most_steps) | (state.nfev >= most_evaluations)
        status = jnp.where(converged, _CONVERGED, jnp.where(spent, _OUT_OF_STEPS, trouble))
        return state._replace(success=converged, status=status)

    def advance(carry: tuple[OptimizeResults, Array]) -> tuple[OptimizeResults, Array]:
        state, last_drop = carry
        direction = -curvature.times(state.hess_inv, state.jac)
        start = Trial(jnp.zeros_like(state.fun), state.fun, state.jac @ direction, state.jac)
        # Expect the objective to fall as it did in the last step.
        guess = 2.02 * last_drop / -start.slope
        search = line_search(
            objective, state.x, direction, start, jnp.where(guess > 0, jnp.minimum(guess, 1), 1), most_trials
        )
        best = search.best
        step = jnp.where(best.step > 0, best.step * direction, 0)
        change, drop = best.gradient - state.jac, state.fun - best.value
        # Only positive curvature keeps the estimate positive definite.
        memory = chosen(change @ step > 0, curvature.updated(state.hess_inv, step, change), state.hess_inv)
        stalled = (~search.found & ~(drop > 0)) | jnp.all(state.x + step == state.x)
        endless = ~search.found & (search.other.step == inf)
        trouble = jnp.where(stalled, _NO_PROGRESS, jnp.where(endless, _SEARCH_FAILED, _RUNNING))
        settled = (
            search.found & (drop <= options["ftol"] * jnp.maximum(abs(state.fun), 1))
            if "ftol" in options
            else False
        )
        count = state.nfev + search.trials
        moved = state._replace(x=state.x + step, fun=best.value, jac=best.gradient, hess_inv=memory)
        return judged(moved._replace(nfev=count, njev=count, nit=state.nit + 1), settled, trouble), drop

    (value, gradient), zero = objective(x), jnp.asarray(0)
    state = judged(OptimizeResults(x, zero, zero, value, gradient, curvature.start, zero + 1, zero + 1, zero))
    carry = state, jnp.linalg.norm(gradient) / 2
    return lax.while_loop(lambda carry: carry[0].status == _RUNNING, advance, carry)[0]  # type: ignore[no-any-return]


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Return a local minimum of the scalar `fun(x, *args)` over the vector `x`, by the method "BFGS".

    It stops once the gradient's norm is at most the option `gtol`, whose default is `tol` or else 1e-5.
    The other options are `maxiter`, `norm` and `line_search_maxiter`.
    """
    if not isinstance(args, tuple):
        raise TypeError(f"minimize: args must be a tuple, got {type(args).__name__}. Write args=(value,).")
    if (defaults := _OPTIONS.get(method.lower())) is None:
        raise ValueError(f"minimize: the method {method!r} is not recognized. Use 'BFGS'.")
    if unknown := sorted(set(options or ()) - set(defaults)):
        raise TypeError(f"minimize: {method} has no options {unknown}. It takes {', '.join(defaults)}.")
    settings = {**defaults, **({} if tol is None else {"gtol": tol}), **(options or {})}
    [x] = promote_real("minimize", x0)
    if x.ndim != 1:
        raise ValueError(f"minimize: x0 has the shape {x.shape}. Pass a vector, and reshape it inside fun.")
    x = x.astype(x.dtype)

    def objective(x: Array) -> tuple[Array, Array]:
        value, gradient = value_and_grad(fun)(x, *args)
        return value.astype(x.dtype), gradient

    if method.lower() == _LIMITED:
        return _descend(objective, x, _last_steps(x, settings["maxcor"]), settings)._replace(hess_inv=None)
    return _descend(objective, x, _full_matrix(x), settings)
