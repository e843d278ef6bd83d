"""One compilation serves every size, and agrees with NumPy's evaluation of the same function."""

import numpy as np
import pytest

import pullback as pb
import pullback.numpy as jnp
from pullback import lax, nn, random
from pullback.compiler.printing import captured
from pullback.core.shape_specs import SymbolicScope

SIZES = [(1, 1), (2, 3), (3, 1), (7, 17), (16, 32), (33, 5), (130, 67), (4100, 2), (2, 4100)]


def network_loss(weights, x):
    for w, b in weights[:-1]:
        x = jnp.tanh(x @ w + b)
    return jnp.mean(nn.logsumexp(x @ weights[-1][0] + weights[-1][1], axis=1))


def network_gradient(x):
    sizes = [x.shape[1], 70, 33, 10]
    weights = [
        (jnp.sin(jnp.arange(a * b * 1.0).reshape(a, b)) / a, jnp.ones(b)) for a, b in zip(sizes, sizes[1:])
    ]
    return pb.grad(network_loss)(weights, x)


def convolution_gradient(x):
    kernel = jnp.cos(jnp.arange(216.0)).reshape(3, 3, 3, 8)

    def loss(kernel, x):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID").mean()

    return pb.grad(loss, (0, 1))(kernel, x)


def newton(x):
    return lax.while_loop(
        lambda y: abs(y * y - x * x - 1) > 1e-4, lambda y: (y + (x * x + 1) / y) / 2, 1.0 + abs(x)
    )


def heat(u):
    return lax.fori_loop(0, 5, lambda _, u: u.at[1:-1].add(0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])), u)


def positions(x):
    return (abs(x) * 1000).astype(int) % x.shape[0]


CASES = {
    "elementwise": (lambda x: jnp.exp(x) * 2 + x.shape[0], "(n,)"),
    "mean": (lambda x: (x.mean(), x.max(), jnp.argmax(x), x.var()), "(n,)"),
    "total": (lambda x: x.sum(), "(n, m)"),
    "sums": (lambda x: (x.sum(0), x.sum(1)), "(n, m)"),
    "narrow_sums": (lambda x: (x.sum(0), x.sum(1), x.sum()), "(n, 3)"),
    "wide_sums": (lambda x: (x.sum(0), x.max(0), x.sum(1)), "(n, 70)"),
    "middle_sum": (lambda x: (x.sum(1), x.sum((0, 2))), "(3, n, m)"),
    "softmax": (lambda x: nn.softmax(x), "(n, m)"),
    "transposed": (lambda x: (x.T, x.T + 1), "(n, m)"),
    "reshaped": (lambda x: x.T.reshape(-1) + x.reshape(-1), "(n, m)"),
    "pairs": (lambda x: x.reshape(-1, 2).sum(1), "(2*n,)"),
    "joined": (lambda x, y: jnp.concatenate([x, y, x]) * 2, "(n,)", "(m,)"),
    "many_joined": (lambda x, y: jnp.concatenate([x, y + 1, x * 2, y], 1)[::-1], "(2, n)", "(2, m)"),
    "differences": (lambda x: (x[1:] - x[:-1], x[4:] - x[2:-2] + x[:-4], x[:3], x[-3:], x[-1], x[::2]), "n"),
    "empty_sum": (lambda x: ((x[1:] * 2).sum(0), x[2:].T @ x[2:]), "(n, 20)"),
    "padded": (lambda x: lax.pad(x, 1.0, [(1, 2, 1), (0, 3, 0)]), "(n, m)"),
    "outer": (lambda x, y: x[:, None] * y + jnp.arange(y.shape[0]), "(n,)", "(m,)"),
    "product": (lambda x, y: (x @ y, y.T @ x.T), "(n, m)", "(m, 40)"),
    "gram": (lambda x: (x.T @ x, x @ x.T), "(m, 9)"),
    "square_product": (lambda x, y: (x @ y.T)[:50], "(n, m)", "(n, m)"),
    "matrix_vector": (lambda x, y: (x @ y, (x @ y) @ x), "(n, m)", "(m,)"),
    "batched_product": (lambda x: x @ x.mT, "(n, 9, 20)"),
    "running": (lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True)), "(n, m)"),
    "gathered": (lambda x: (x[positions(x)], jnp.zeros_like(x).at[positions(x)].add(x)), "(n,)"),
    "sorted": (lambda x: (jnp.sort(x), jnp.searchsorted(jnp.sort(x), x * 0.5)), "(n,)"),
    "scan": (lambda x: lax.scan(lambda c, row: (c / 2 + row, c.sum()), x[0], x), "(n, m)"),
    "scan_gradient": (pb.grad(lambda x: lax.scan(lambda c, y: (jnp.sin(c + y), c), 0., x[1:])[1].sum()), "n"),
    "counted": (lambda x: lax.fori_loop(0, x.shape[0], lambda i, c: c / 2 + x[i], 0.0), "(n,)"),
    "mapped": (lambda x: lax.map(lambda row: jnp.sin(row).sum(), x), "(n, m)"),
    "branch": (lambda x: lax.cond(x[0] > 0, jnp.sin, lambda x: x[::-1], x), "(n,)"),
    "batched_while": (pb.vmap(newton), "(n,)"),
    "stencil": (heat, "(n,)"),
    "network": (network_gradient, "(n, 12)"),
    "convolution": (convolution_gradient, "(m, 6, 6, 3)"),
    "image_size": (convolution_gradient, "(2, n + 1, m + 1, 3)"),
    "random": (lambda x: x + random.normal(random.key(1), x.shape), "(n, m)"),
    "fourier": (lambda x: abs(jnp.fft.rfft(x)) / x.shape[1], "(n, m)"),
    "callback": (lambda x: pb.pure_callback(np.flip, x, x), "(n, m)"),
}  # fmt: skip


def arguments(texts, n, m):
    shapes = [
        pb.core.substitution.substituted(SymbolicScope().shape(text), {"n": n, "m": m}) for text in texts
    ]
    generator = np.random.default_rng(n + m)
    return [jnp.asarray(generator.normal(size=shape), float) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_one_compilation_serves_every_size(name):
    function, *texts = CASES[name]
    jitted, compilations = pb.jit(function, shapes=texts), []
    for n, m in SIZES:
        args = arguments(texts, n, m)
        with captured("scheduled") as programs:
            found = jitted(*args)
        compilations += programs
        for x, y in zip(*map(pb.tree.leaves, (found, function(*args))), strict=True):
            assert x.aval.matches(y.aval)
            np.testing.assert_allclose(
                x, y, rtol=2e-4, atol=2e-4 * max(1, np.abs(y).max(initial=0)), err_msg=f"{n}, {m}"
            )
    assert len(compilations) == 1
    assert ("= host" in compilations[0]) == (name in ("sorted", "fourier", "callback"))


def weighted(w, x):
    return jnp.sum(jnp.tanh(x @ w) ** 2) / x.shape[0]


@pytest.mark.parametrize(
    "transform",
    [
        pb.grad,
        lambda f: pb.grad(f, 1),
        pb.hessian,
        lambda f: lambda w, x: pb.vmap(f, (0, None))(jnp.stack([w, 2 * w]), x),
        lambda f: lambda w, x: pb.jvp(f, (w, x), (w, x)),
    ],
)
def test_transformations_of_a_polymorphic_function_compile_once_too(transform):
    jitted, counts = pb.jit(weighted, shapes=[None, "(n, 5)"]), []
    for n in 1, 4, 37:
        w, x = arguments(["(5,)", "(n, 5)"], n, 1)
        with captured("scheduled") as programs:
            found = transform(jitted)(w, x)
        counts.append(len(programs))
        np.testing.assert_allclose(found, transform(weighted)(w, x), rtol=1e-4, atol=1e-5)
    assert counts[0] and not any(counts[1:])


def test_a_polymorphic_function_runs_inside_jit_and_scan():
    jitted, (w, x) = pb.jit(weighted, shapes=[None, "(n, 5)"]), arguments(["(5,)", "(n, 5)"], 7, 1)
    stepped = lambda f: pb.jit(lambda w: lax.scan(lambda w, _: (w - pb.grad(f)(w, x), w), w, length=3)[1])
    np.testing.assert_allclose(stepped(jitted)(w), stepped(weighted)(w), rtol=1e-5)


def test_a_custom_rule_sees_symbolic_sizes():
    @pb.custom_vjp
    def total(x):
        return x.sum()

    total.defvjp(lambda x: (x.sum(), x), lambda x, g: (jnp.full_like(x, g * x.shape[0]),))
    inside = pb.jit(pb.grad(total), shapes=["(n,)"])
    outside = pb.grad(pb.jit(total, shapes=["(n,)"]))
    for n in 1, 3, 40:
        assert inside(jnp.ones(n)).tolist() == outside(jnp.ones(n)).tolist() == [n] * n


@pytest.mark.parametrize(
    "shapes, constraints, actual, message",
    [
        (["(n, 5)", None], [], [(3, 4), ()], r"argument x.*dimension 1"),
        (["(n,)", "(n,)"], [], [(3,), (4,)], r"argument y.*dimension 0"),
        (["(n,)", "(2*n + 1,)"], [], [(3,), (8,)], r"argument y.*dimension 0"),
        (["(2*n,)", None], [], [(3,), ()], r"argument x.*dimension 0"),
        (["(n,)", None], [], [(0,), ()], r"argument x.*dimension 0"),
        (["(n,)", None], [], [(2, 3), ()], r"argument x"),
        (["(n,)", None], ["n >= 4"], [(3,), ()], r"n >= 4"),
    ],
)
def test_a_call_that_does_not_fit_names_the_place(shapes, constraints, actual, message):
    jitted = pb.jit(lambda x, y: x.sum() + y.sum(), shapes=shapes, constraints=constraints)
    with pytest.raises(ValueError) as caught:
        jitted(*map(jnp.ones, actual))
    assert all(part in str(caught.value).replace("\n", " ") for part in message.split(".*"))


def test_a_constraint_decides_a_comparison():
    function = lambda x: x[:3] if x.shape[0] > 3 else x
    with pytest.raises(pb.errors.InconclusiveDimensionOperation):
        pb.jit(function, shapes=["(n,)"])(jnp.ones(5))
    assert pb.jit(function, shapes=["(n,)"], constraints=["n >= 4"])(jnp.ones(5)).shape == (3,)


def test_shapes_apply_to_keywords_and_pytrees():
    jitted = pb.jit(lambda a, tree: tree["x"] @ a + tree["y"], shapes=[None, {"x": "(n, 2)", "y": "(n,)"}])
    with captured("scheduled") as programs:
        for n in 2, 9:
            assert jitted(jnp.ones(2), tree={"x": jnp.ones((n, 2)), "y": jnp.ones(n)}).tolist() == [3] * n
    assert len(programs) == 1


def test_shapecheck_proves_a_shape_without_running():
    def joined(x, y):
        pb.debug.callback(pytest.fail)
        return jnp.concatenate([x, y, x])

    assert pb.shapecheck(["(n,)", "(m,)"], "(2*n + m,)")(joined) is joined
    with pytest.raises(
        TypeError, match=r"joined returns a result of the shape \(.*2\*n.*\), not \(n \+ m,\)"
    ):
        pb.shapecheck(["(n,)", "(m,)"], "(n + m,)")(joined)
    with pytest.raises(TypeError, match="no result of one shape for all sizes"):
        pb.shapecheck(["(n,)", "(m,)"], "(n,)")(lambda x, y: x + y)


@pytest.mark.parametrize(
    "function, text, shape",
    [
        (lambda x: jnp.sort(x, 0), "(5 - n, m)", (2, 3)),
        (lambda x: jnp.sin(x).T @ x, "(m - n, n)", (4, 3)),
        (lambda x: pb.vmap(newton)(x[1:]), "(n,)", (1,)),
        (pb.vmap(lambda rows: lax.map(jnp.sin, rows, batch_size=2)), "(n, n, 3)", (3, 3, 3)),
    ],
)
def test_a_size_may_be_a_difference_or_nothing(function, text, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(pb.jit(function, shapes=[text])(x), function(x), rtol=1e-5)
