"""The optimizers behind `numpyro.optim`. A step size is a number, or a function of the step's number."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, NamedTuple

from pullback import numpy as jnp
from pullback.core.pytree import PyTreeDef, register_pytree_node, tree_flatten
from pullback.core.values import Array

Function = Callable[..., Any]
Rules = tuple[Function, Function, Function]


class Optimizer(NamedTuple):
    """`init_fn(params)` and `update_fn(step, gradients, state)` give a state, which `params_fn` reads."""

    init_fn: Function
    update_fn: Function
    params_fn: Function


class OptimizerState(NamedTuple):
    """For each parameter the leaves of its state, the structure of the parameters, and that of each state."""

    packed_state: Any
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


register_pytree_node(
    OptimizerState, lambda state: (state[:1], state[1:]), lambda defs, packed: OptimizerState(*packed, *defs)
)


def _packed(states: list[Any], treedef: PyTreeDef) -> OptimizerState:
    flat = list(map(tree_flatten, states))
    return OptimizerState(tuple(pair[0] for pair in flat), treedef, tuple(pair[1] for pair in flat))


def _unpacked(state: OptimizerState) -> list[Any]:
    return list(map(PyTreeDef.unflatten, state.subtree_defs, state.packed_state))


def optimizer(opt_maker: Callable[..., Rules]) -> Callable[..., Optimizer]:
    """Turn a maker of the three functions for one array into a maker of them for a pytree."""

    @wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        start, step, read = opt_maker(*args, **kwargs)

        def init(params: Any) -> OptimizerState:
            leaves, treedef = tree_flatten(params)
            return _packed(list(map(start, leaves)), treedef)

        def update(i: Any, gradients: Any, state: OptimizerState) -> OptimizerState:
            leaves, treedef = tree_flatten(gradients)
            if treedef != state.tree_def:
                raise TypeError(
                    f"{opt_maker.__name__}: the gradients have the structure {treedef}, but the parameters "
                    f"have {state.tree_def}. Differentiate with respect to the whole tree of parameters."
                )
            return _packed([step(i, *pair) for pair in zip(leaves, _unpacked(state))], treedef)

        return Optimizer(init, update, lambda state: state.tree_def.unflatten(map(read, _unpacked(state))))

    return make


def _descent(step_size: Any, start: Function, direction: Function) -> Rules:
    """Return rules that step against `direction(i, gradient, *memory) -> (direction, *memory)`."""

    def step(i: Any, gradient: Array, state: Any) -> Any:
        change, *memory = direction(i, gradient, *state[1:])
        return state[0] - (step_size(i) if callable(step_size) else step_size) * change, *memory

    return lambda x: (x, *start(x)), step, lambda state: state[0]


def _zeros(count: int) -> Function:
    return lambda x: [jnp.zeros_like(x)] * count


def _average(old: Array, new: Array, decay: float) -> Array:
    return decay * old + (1 - decay) * new


def _normalised(gradient: Array, squares: Array) -> Any:
    return gradient * jnp.where(squares > 0, 1 / jnp.sqrt(squares), 0)


@optimizer
def sgd(step_size: Any) -> Rules:
    """Plain gradient descent."""
    return _descent(step_size, _zeros(0), lambda i, gradient: [gradient])


@optimizer
def momentum(step_size: Any, mass: float) -> Rules:
    """Descent along a decaying sum of the gradients."""
    return _descent(step_size, _zeros(1), lambda i, gradient, velocity: [mass * velocity + gradient] * 2)


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> Rules:
    """Gradients scaled by the root of their summed squares (Duchi et al. 2011), then averaged."""

    def direction(i: Any, gradient: Array, squares: Array, mean: Array) -> Any:
        squares = squares + gradient**2
        mean = _average(mean, _normalised(gradient, squares), momentum)
        return mean, squares, mean

    return _descent(step_size, _zeros(2), direction)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> Rules:
    """Gradients scaled by the root of their recent mean square."""

    def direction(i: Any, gradient: Array, square: Array) -> Any:
        square = _average(square, gradient**2, gamma)
        return gradient / jnp.sqrt(square + eps), square

    return _descent(step_size, _zeros(1), direction)


@optimizer
def rmsprop_momentum(step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9) -> Rules:
    """A decaying sum of the steps of `rmsprop`."""

    def direction(i: Any, gradient: Array, square: Array, velocity: Array) -> Any:
        square = _average(square, gradient**2, gamma)
        rate = step_size(i) if callable(step_size) else step_size
        velocity = momentum * velocity + rate * gradient / jnp.sqrt(square + eps)
        return velocity, square, velocity

    return _descent(1, _zeros(2), direction)


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Rules:
    """The recent mean of the gradients over their root mean square, without bias (Kingma and Ba 2015)."""

    def direction(i: Any, gradient: Array, mean: Array, square: Array) -> Any:
        mean, square = _average(mean, gradient, b1), _average(square, gradient**2, b2)
        first, second = (1 - jnp.asarray(decay, mean.dtype) ** (i + 1) for decay in (b1, b2))
        return mean / first / (jnp.sqrt(square / second) + eps), mean, square

    return _descent(step_size, _zeros(2), direction)


@optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> Rules:
    """`adagrad` with one bound on the summed squares for each index of each axis (Anil et al. 2019)."""

    def start(x: Array) -> Any:
        return jnp.zeros_like(x), [jnp.zeros(size, jnp.result_type(x)) for size in jnp.shape(x) or (1,)]

    def direction(i: Any, gradient: Array, mean: Array, bounds: list[Array]) -> Any:
        squares = reduce(jnp.minimum, jnp.meshgrid(*bounds, indexing="ij", sparse=True)) + gradient**2
        mean = _average(mean, _normalised(gradient, squares).reshape(mean.shape), momentum)
        axes = range(squares.ndim)
        return mean, mean, [squares.max([other for other in axes if other != axis]) for axis in axes]

    return _descent(step_size, start, direction)
