"""An interpreter that merges consecutive `broadcast_in_dim` equations.

It traces a function to a jaxpr and binds the equations again, one by one. Binding goes to whatever
transformation is running, so the interpreter can itself be jitted and differentiated.

    python -m pullback examples/merge_broadcasts.py
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal, primitives


class Broadcast(NamedTuple):
    """A broadcast that is put off until something other than a broadcast reads it."""

    operand: Any
    shape: tuple
    dimensions: tuple


def force(value):
    return lax.broadcast_in_dim(*value) if isinstance(value, Broadcast) else value


def interpret(jaxpr, args):
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *args]))

    def look_up(atom):
        return atom.val if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        operands, params = list(map(look_up, eqn.invars)), eqn.params
        if eqn.primitive is primitives.broadcast_in_dim_p:
            [operand], dimensions = operands, params["broadcast_dimensions"]
            if isinstance(operand, Broadcast):
                operand, dimensions = operand.operand, tuple(dimensions[axis] for axis in operand.dimensions)
            results = [Broadcast(operand, params["shape"], dimensions)]
        elif eqn.primitive is primitives.jit_p:
            results = interpret(params["jaxpr"], operands)
        else:
            out = eqn.primitive.bind(*map(force, operands), **eqn.primitive.get_bind_params(params))
            results = out if eqn.primitive.multiple_results else [out]
        values.update(zip(eqn.outvars, results))
    return list(map(look_up, jaxpr.outvars))


def merge_broadcasts(function):
    """Return `function` with each chain of broadcasts as one, also where the chain crosses a nested `jit`."""

    def merged(*args):
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = map(force, interpret(jaxpr, jax.tree.leaves(args)))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return merged


def spread(x):
    rows = lax.broadcast_in_dim(x, (2, 3), (1,))
    block = jax.jit(lambda rows: lax.broadcast_in_dim(rows, (2, 4, 3), (0, 2)))(rows)
    return jnp.sum(jnp.sin(lax.broadcast_in_dim(block, (5, 2, 4, 3), (1, 2, 3))))


def main():
    x = jnp.array([0.0, 1.0, 2.0])
    for name, function in ("original", spread), ("merged", merge_broadcasts(spread)):
        count = str(jax.make_jaxpr(function)(x)).count("broadcast_in_dim")
        print(f"{name:9} broadcasts: {count}  gradient: {jax.jit(jax.grad(function))(x)}")


if __name__ == "__main__":
    main()
