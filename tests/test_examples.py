import re
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import lax
from pullback.extend.core import subjaxprs

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name):
    command = [sys.executable, "-m", "pullback", EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def module(name):
    """Load an example against pullback's own names, since the alias cannot be taken back from a process."""
    source = (EXAMPLES / f"{name}.py").read_text()
    source = re.sub(r"^(import|from) jax\b", r"\1 pullback", source, flags=re.MULTILINE)
    example = ModuleType(name)
    example.jax = jax
    exec(compile(source, EXAMPLES / f"{name}.py", "exec"), vars(example))
    return example


def test_fit_pendulum_recovers_the_true_parameters():
    rows = [line.split() for line in output_of("fit_pendulum").splitlines()[1:3]]
    fitted = {name: float(value) for name, _, value, _ in rows}
    assert fitted == pytest.approx({"length": 1.3, "friction": 0.25}, abs=0.005)


@pytest.mark.parametrize(
    "name, pattern",
    [
        ("quantum_circuits", r"custom_jvp +\[-0.41995\d* +-1.2664.* from 12 runs\n.*from 24 runs"),
        ("merge_broadcasts", r"broadcasts: 3 .*\n.*broadcasts: 1 +gradient: \[ 40\. +21\.612"),
        ("tangent_kernel", r"(by_\w+ +shape \(4, 2, 5, 2\) +sum 123\.54.*\n){3}"),
        ("index_tables", r"gradient: \[1111\. 1111\. 1111\.\]"),
    ],
)
def test_extension_example_runs_as_a_script(name, pattern):
    assert re.search(pattern, output_of(name))


@pytest.mark.parametrize("rule, jacobian", [("jvp", jax.jacfwd), ("jvp", jax.jacrev), ("vjp", jax.jacrev)])
def test_circuits_have_their_exact_results_and_jacobians(rule, jacobian):
    example = module("quantum_circuits")
    execute = partial(getattr(example, f"execute_with_{rule}"), example.Simulator())

    def measured(angles):
        a, b, c = angles
        [[(parity, probabilities)], [(rough,), (precise,)]] = execute(
            (example.ENTANGLER, example.SAMPLED), [[a, b], [c]]
        )
        return jnp.stack([parity, *probabilities, rough, precise])

    def exact(angles):
        a, b, c = jnp.cos(angles)
        return jnp.stack([a * b, (1 + a) / 2, (1 - a) / 2, c, c])

    batch = np.array([[0.3, 0.4, 0.7], [2.0, -1.0, 1.5]], np.float32)
    noise = np.array([1e-6, 1e-6, 1e-6, 0.4, 0.015])  # Four standard deviations, where there are shots.
    for transform in (lambda f: f), jacobian:
        found, expected = (jax.jit(jax.vmap(transform(f), out_axes=-1))(batch) for f in (measured, exact))
        assert (np.abs(found - expected).T <= noise).all() and (found[3] != found[4]).any()


def test_only_trainable_angles_are_shifted_and_counts_are_refused():
    example = module("quantum_circuits")
    simulator, circuits = example.Simulator(), (example.ENTANGLER, example.SAMPLED)
    parity = lambda a, b, c: example.execute_with_jvp(simulator, circuits, [[a, b], [c]])[0][0][0]
    jax.jit(jax.value_and_grad(jax.jit(parity), 1))(0.1, 0.2, 0.3)
    assert simulator.runs == len(circuits) + 2
    counting = example.Circuit(1, (), (("counts", (0,)),), (10,))
    with pytest.raises(NotImplementedError, match="'counts' is not known"):
        example.execute(simulator, (counting,), [[]])


def equations(jaxpr):
    return jaxpr.eqns + [eqn for inner in subjaxprs(jaxpr) for eqn in equations(inner)]


def test_merged_broadcasts_keep_values_and_derivatives():
    def f(x, tree):
        stretched = lax.broadcast_in_dim(x, (3, 2), (0, 1))
        widened = jax.jit(lambda y: lax.broadcast_in_dim(y, (3, 4, 2), (0, 2)))(stretched)
        return {
            "out": lax.broadcast_in_dim(widened, (5, 3, 4, 2), (1, 2, 3)) * tree["gain"],
            "kept": stretched,
        }

    merged, args = (
        module("merge_broadcasts").merge_broadcasts(f),
        (np.float32([[1], [2], [3]]), {"gain": 2.0}),
    )
    jaxpr = jax.make_jaxpr(merged)(*args)
    broadcasts = [eqn for eqn in equations(jaxpr) if eqn.primitive.name == "broadcast_in_dim"]
    assert [eqn.invars[0] for eqn in broadcasts] == [jaxpr.invars[0]] * 2
    for transform in jax.jit, jax.jacrev:
        jax.tree.map(np.testing.assert_array_equal, transform(merged)(*args), transform(f)(*args))


def test_kernels_agree_and_the_structure_rule_builds_no_repeated_jacobian():
    example, normal = module("tangent_kernel"), np.random.default_rng(1).standard_normal
    (w, b), x1, x2 = (normal((3, 7)), normal(7)), normal((4, 3)), normal((5, 3))
    arguments = lambda parameters, x: jnp.sin(example.network([parameters], x)), (w, b), x1, x2
    # The outputs of one layer share no parameter, so its kernel is diagonal in them.
    expected = np.einsum(
        "ao,bp,ab,op->aobp", np.cos(x1 @ w + b), np.cos(x2 @ w + b), x1 @ x2.T + 1, np.eye(7)
    )
    for method in example.by_contraction, example.by_products, example.by_structure:
        np.testing.assert_allclose(method(*arguments), expected, atol=1e-5)

    def builds_it(rules):
        parameters = [(w, b), (np.ones((7, 2)), np.ones(2))]
        jaxpr = jax.make_jaxpr(lambda: example.by_structure(example.network, parameters, x1, x2, rules))()
        return (4, 7, 7) in [var.aval.shape for eqn in equations(jaxpr) for var in eqn.outvars]

    assert builds_it({}) and not builds_it(example.STRUCTURE_RULES)


def test_table_runs_its_body_once_and_computes_no_value_twice():
    example, calls = module("index_tables"), []
    x, y = jnp.arange(3.0), jnp.arange(4.0)
    outer = lambda x: example.table((3, 4), lambda i, j: calls.append(1) or jnp.sin(x[i]) * y[j])
    np.testing.assert_allclose(outer(x), np.outer(np.sin(x), y), rtol=1e-6)
    assert calls == [1]
    [sine] = [eqn for eqn in equations(jax.make_jaxpr(outer)(x)) if eqn.primitive.name == "sin"]
    assert sine.outvars[0].aval.shape == (3,)
    assert example.table((2, 3), lambda i, j: i).tolist() == [[0, 0, 0], [1, 1, 1]]
    np.testing.assert_allclose(example.matrix_product(outer(x), outer(x).T), outer(x) @ outer(x).T, rtol=1e-6)
    with pytest.raises(TypeError, match="needs 2 indices"):
        example.table((3, 4), lambda i: i)


def test_programs_in_the_manual_on_extending_run():
    page = (EXAMPLES.parent / "docs" / "extending.md").read_text()
    programs = re.findall(r"```python\n(import .*?)```", page, flags=re.DOTALL)
    assert len(programs) == 2
    subprocess.run([sys.executable, "-m", "pullback", "-c", "\n".join(programs)], check=True, timeout=300)
