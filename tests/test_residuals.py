"""What reverse mode keeps, and the small utilities around derivatives."""

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback.custom_derivatives import SymbolicZero, zero_from_primal
from pullback.flatten_util import ravel_pytree

W, X = np.array([[1, 2], [3, 4]], np.float32), np.array([0.5, -1], np.float32)


def layer(tree, x):
    return jnp.sin(tree["w"] @ x + tree["b"])


@pytest.mark.parametrize("f", [layer, jax.jit(layer)])
@pytest.mark.parametrize("saveable", [(False, True), ((True, False), True)])
def test_argument_that_is_not_saveable_is_left_out_and_put_back(f, saveable):
    _, pull = jax.vjp(f, {"b": X, "w": W}, X, saveable_args=saveable)
    assert [leaf.shape for leaf in jax.tree.leaves(pull)] == [(2,), (2,)]
    with pytest.raises(ValueError, match=r"left out args\[0\]\['w'\]\. "):
        pull(X)
    restored = pull.replace(args_res=[{"b": None, "w": W}, X])
    pull.args_res[0]["w"] = W
    for gradients in pull(X), jax.jit(lambda pull: pull(X))(restored):
        np.testing.assert_allclose(gradients[1], W.T @ (X * np.cos(W @ X + X)), rtol=1e-5)


@pytest.mark.parametrize("saveable", [None, "all", (True,), (True, (True,))])
def test_saveable_args_must_be_a_prefix(saveable):
    with pytest.raises(ValueError, match="saveable_args"):
        jax.vjp(layer, {"b": X, "w": W}, X, saveable_args=saveable)


@pytest.mark.parametrize("remat, kept", [(False, np.exp(X)), (True, X)])
def test_custom_gradient_keeps_its_closure_or_its_arguments(remat, kept):
    @jax.custom_gradient(remat=remat)
    def f(x):
        slope = jnp.exp(x)
        return x, lambda cotangent: cotangent * slope

    pull = jax.jit(lambda x: jax.vjp(f, x)[1])(X)
    np.testing.assert_allclose(jax.tree.leaves(pull), [kept], rtol=1e-6)
    np.testing.assert_allclose(pull(X), [X * np.exp(X)], rtol=1e-6)
    with pytest.raises(NotImplementedError, match="with_accums"):
        jax.custom_gradient(f, with_accums=True)


def test_zero_from_primal():
    real, whole = zero_from_primal((X, 3))
    assert real.tolist() == [0, 0] and whole.dtype == jax.float0
    symbolic = zero_from_primal(X, symbolic_zeros=True)
    assert type(symbolic) is SymbolicZero and symbolic.shape == (2,)


@pytest.mark.parametrize(
    "leaves, dtype",
    [
        ([], "float32"),
        ([W, X, W[:0]], "float32"),
        ([W.astype("i1"), X], "float32"),
        ([X, X + 1j], "complex64"),
    ],
)
def test_ravel_pytree_goes_there_and_back(leaves, dtype):
    vector, unravel = ravel_pytree({"leaves": leaves})
    assert vector.dtype == dtype and vector.tolist() == [x for leaf in leaves for x in leaf.ravel().tolist()]
    assert unravel == ravel_pytree({"leaves": leaves})[1] and hash(unravel)
    for found, leaf in zip(jax.jit(unravel)(vector)["leaves"], leaves, strict=True):
        np.testing.assert_array_equal(np.asarray(found), leaf, strict=True)
    with pytest.raises(ValueError, match="takes a vector of shape"):
        unravel(jnp.zeros(99, dtype))


def test_unravel_takes_another_dtype_only_if_the_leaves_share_one():
    assert ravel_pytree([1.0, 2.0])[1](jnp.arange(2))[1].dtype == np.int32
    with pytest.raises(TypeError, match="expected dtype float32"):
        ravel_pytree([1, 2.0])[1](jnp.arange(2))
