"""The empirical neural tangent kernel of a network, three ways.

For f(parameters, x) with Jacobian J(x) by the parameters, the kernel is J(x1) J(x2)^T. Here f returns a
matrix of examples by outputs, and the kernel has the axes (example of x1, output, example of x2, output).

    python -m pullback examples/tangent_kernel.py
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal, primitives


def contract(first, second):
    """Return the kernel, given each parameter's block of the two Jacobians."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second))
    return sum(jnp.tensordot(a, b, [tuple(range(2, a.ndim))] * 2) for a, b in pairs)


def by_contraction(f, parameters, x1, x2):
    """Build both Jacobians and multiply them."""
    return contract(jax.jacrev(f)(parameters, x1), jax.jacrev(f)(parameters, x2))


def by_products(f, parameters, x1, x2):
    """Build no Jacobian: pull each unit vector back at `x2`, and push the result forward at `x1`."""
    out, pull = jax.vjp(lambda parameters: f(parameters, x2), parameters)

    def column(unit):
        return jax.jvp(lambda parameters: f(parameters, x1), (parameters,), pull(unit))[1]

    columns = jax.vmap(column, out_axes=-1)(jnp.eye(out.size, dtype=out.dtype).reshape(-1, *out.shape))
    return columns.reshape(*columns.shape[:2], *out.shape)


def apply(eqn, operands):
    out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return out if eqn.primitive.multiple_results else [out]


def general_rule(eqn, operands, position, sensitivities):
    """Return f's Jacobian by one operand of an equation, given `sensitivities`, those by its results."""
    blocks = jax.jacfwd(lambda *operands: apply(eqn, operands), position)(*operands)
    return sum(jnp.tensordot(each, block, each.ndim - 2) for each, block in zip(sensitivities, blocks))


def broadcast_rule(eqn, operands, position, sensitivities):
    """A broadcast's Jacobian is an identity matrix, repeated. Multiplying by it sums over the repetitions."""
    [sensitivity], shape = sensitivities, operands[position].shape
    kept = [axis for axis, size in zip(eqn.params["broadcast_dimensions"], shape) if size != 1]
    repeated = tuple(2 + axis for axis in range(len(eqn.params["shape"])) if axis not in kept)
    return sensitivity.sum(repeated).reshape(*sensitivity.shape[:2], *shape)


STRUCTURE_RULES = {primitives.broadcast_in_dim_p: broadcast_rule}


def structured_jacobian(f, parameters, x, rules):
    """Return each parameter's Jacobian, by the chain rule through the equations that read it."""
    jaxpr, leaves = (
        jax.make_jaxpr(lambda parameters: f(parameters, x))(parameters),
        jax.tree.leaves(parameters),
    )
    is_parameter = lambda atom: not isinstance(atom, Literal) and atom in jaxpr.invars
    readers = [eqn for eqn in jaxpr.eqns if any(map(is_parameter, eqn.invars))]

    def nudged(nudges):
        """Run f with something added to each reader's results. Also return the readers' operands."""
        values, seen = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *leaves])), []
        for eqn in jaxpr.eqns:
            operands = [atom.val if isinstance(atom, Literal) else values[atom] for atom in eqn.invars]
            results = apply(eqn, operands)
            if len(seen) < len(readers) and eqn is readers[len(seen)]:
                results = list(map(jnp.add, results, nudges[len(seen)]))
                seen.append(operands)
            values.update(zip(eqn.outvars, results))
        return values[jaxpr.outvars[0]], seen

    zeros = [[jnp.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars] for eqn in readers]
    totals = {}
    for eqn, sensitivities, operands in zip(readers, *jax.jacrev(nudged, has_aux=True)(zeros)):
        for position, atom in enumerate(eqn.invars):
            if is_parameter(atom):
                term = rules.get(eqn.primitive, general_rule)(eqn, operands, position, sensitivities)
                totals[atom] = totals.get(atom, 0) + term
    return [totals[var] for var in jaxpr.invars if var in totals]


def by_structure(f, parameters, x1, x2, rules=STRUCTURE_RULES):
    """Like `by_contraction`, with a rule for each primitive whose Jacobian is mostly redundant."""
    return contract(*(structured_jacobian(f, parameters, x, rules) for x in (x1, x2)))


def network(parameters, x):
    for number, (weights, bias) in enumerate(parameters):
        x = (jnp.tanh(x) if number else x) @ weights
        x = x + lax.broadcast_in_dim(bias, x.shape, (1,))
    return x


def main():
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    parameters = [(normal((m, n)) / m**0.5, normal(n)) for m, n in ((3, 8), (8, 2))]
    x1, x2 = normal((4, 3)), normal((5, 3))
    methods = by_contraction, by_products, by_structure
    kernels = [jax.jit(partial(method, network))(parameters, x1, x2) for method in methods]
    for method, kernel in zip(methods, kernels):
        total, gap = float(kernel.sum()), float(jnp.abs(kernel - kernels[0]).max())
        print(f"{method.__name__:15} shape {kernel.shape}  sum {total:.4f}  differs by {gap:.0e}")


if __name__ == "__main__":
    main()
