"""The layers that numpyro's flows are made of.

A layer is a pair: `init(key, input_shape) -> (output_shape, params)` and `apply(params, inputs, rng=key)`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback import numpy as jnp
from pullback.nn import initializers
from pullback.nn.activations import elu, relu, sigmoid, softplus
from pullback.random.keys import split

Function = Callable[..., Any]
Layer = tuple[Function, Function]

_WEIGHTS, _BIASES = initializers.glorot_normal(), initializers.normal()


def _without_params(shape_of: Function, function: Function) -> Layer:
    return lambda key, shape: (shape_of(shape), ()), lambda params, inputs, **_: function(inputs)


def elementwise(fun: Function, **fun_kwargs: Any) -> Layer:
    """Return the layer that applies a function which keeps the shape."""
    return _without_params(lambda shape: shape, lambda x: fun(x, **fun_kwargs))


def FanOut(num: int) -> Layer:  # noqa: N802 (JAX's name)
    """Return the layer that repeats its input in a list."""
    return _without_params(lambda shape: [shape] * num, lambda x: [x] * num)


FanInSum = _without_params(lambda shapes: shapes[0], sum)
Identity = elementwise(lambda x: x)
Elu, Relu, Sigmoid, Softplus, Tanh = map(elementwise, (elu, relu, sigmoid, softplus, jnp.tanh))


def Dense(out_dim: int, W_init: Function = _WEIGHTS, b_init: Function = _BIASES) -> Layer:  # noqa: N802, N803
    """Return an affine map of the last axis."""

    def init(key: Any, shape: Sequence[int]) -> Any:
        first, second = split(key)
        return (*shape[:-1], out_dim), (W_init(first, (shape[-1], out_dim)), b_init(second, (out_dim,)))

    return init, lambda params, inputs, **_: jnp.dot(inputs, params[0]) + params[1]


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else split(rng, count)


def serial(*layers: Layer) -> Layer:
    """Return the layer that runs these one after another."""

    def init(key: Any, shape: Any) -> Any:
        params = []
        for start, _ in layers:
            key, own = split(key)
            shape, made = start(own, shape)
            params.append(made)
        return shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **options: Any) -> Any:
        for (_, run), own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = run(own, inputs, rng=key, **options)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Return the layer that gives each of these one item of a list of inputs."""

    def init(key: Any, shapes: Sequence[Any]) -> Any:
        rows = zip(layers, _keys(key, len(layers)), shapes, strict=True)
        return tuple(zip(*[start(own, shape) for (start, _), own, shape in rows]))

    def apply(params: Any, inputs: Sequence[Any], rng: Any = None, **options: Any) -> Any:
        rows = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [run(own, x, rng=key, **options) for (_, run), own, x, key in rows]

    return init, apply
