"""A `for` over named indices: write one element of an array, and get the whole array.

Each index is the axis of one `vmap`. A value is batched only along the axes of the indices that it depends
on, so the body runs once, `x[i]` is computed for 3 values rather than 3 × 4, and the product broadcasts its
two factors.

    python -m pullback examples/index_tables.py
"""

import inspect

import jax
import jax.numpy as jnp
from jax import lax


def table(shape, body):
    """Return the array, or the tree of arrays, that has `body(i, j, ...)` at each position of `shape`.

    The names of the body's parameters name the axes, so that `lax.psum(value, "j")` sums over the index j.
    """
    names = list(inspect.signature(body).parameters)
    if len(names) != len(shape):
        raise TypeError(f"table: the shape {shape} needs {len(shape)} indices, but the body takes {names}.")

    def fill(*indices):
        if len(indices) == len(shape):
            return body(*indices)
        axis = len(indices)
        return jax.vmap(lambda index: fill(*indices, index), axis_name=names[axis])(jnp.arange(shape[axis]))

    return fill()


def matrix_product(a, b):
    """Tables nest, and an inner body may use the indices of an outer one."""
    return table((len(a), b.shape[1]), lambda i, j: table((len(b),), lambda k: a[i, k] * b[k, j]).sum())


def main():
    x, y = jnp.array([1.0, 2.0, 3.0]), jnp.array([1.0, 10.0, 100.0, 1000.0])
    outer = table((3, 4), lambda i, j: x[i] * y[j])
    print("outer product:", outer.tolist())
    print("shares of each row:", table((2, 2), lambda i, j: (x[i] + x[j]) / lax.psum(x[i] + x[j], "j")))
    print("compiled product:", jax.jit(matrix_product)(outer.T, outer)[0])
    print("gradient:", jax.grad(lambda x: table((3, 4), lambda i, j: x[i] * y[j]).sum())(x))


if __name__ == "__main__":
    main()
