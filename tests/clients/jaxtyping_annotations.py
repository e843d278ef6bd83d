"""jaxtyping: shapes, dtypes, keys and pytrees, checked on arrays and on each kind of tracer."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, BFloat16, Float, Int, Key, PyTree, Scalar, jaxtyped


@jaxtyped(typechecker=None)
def apply(matrix, vector):
    assert isinstance(matrix, Float[Array, "rows columns"])
    fits = isinstance(vector, Float[Array, "columns"])
    seen.append(fits)
    return (matrix @ vector if fits else vector).sum()


seen = []
matrix, vector = jnp.ones((2, 3)), jnp.ones(3)
assert jax.jit(apply)(matrix, vector) == 6
assert jax.grad(apply, 1)(matrix, vector).tolist() == [2, 2, 2]
assert jax.vmap(apply, (None, 0))(matrix, jnp.ones((4, 2))).tolist() == [2] * 4
assert seen == [True, True, False]

assert isinstance(jax.random.key(0), Key[Array, ""]) and not isinstance(vector, Key[Array, "..."])
assert isinstance(vector.astype(jnp.bfloat16), BFloat16[Array, "3"]) and not isinstance(
    vector, Int[Array, "3"]
)
assert isinstance(vector.sum(), Scalar) and not isinstance(np.ones(3), Float[Array, "3"])
assert all(isinstance(x, ArrayLike) for x in (vector, np.ones(3), 1.0)) and not isinstance([1.0], ArrayLike)
assert isinstance({"a": vector, "b": [matrix]}, PyTree[Float[Array, "... 3"]])
assert not isinstance({"a": vector, "b": [matrix.T]}, PyTree[Float[Array, "... 3"]])
print("ok")
