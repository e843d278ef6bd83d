"""The CUDA back end gives the CPU's results: in the interpreter, in the emulator, and on a GPU if any."""

from functools import partial

import laws
import mpmath
import numpy as np
import pytest
from primitive_cases import CASES
from random_programs import Child, generate, report
from transform_checks import normal

import pullback
import pullback.numpy as jnp
from pullback import grad, lax, vmap

on_gpu = partial(pullback.jit, backend="gpu")
# These need a library at any size in the table. Others may, for their larger or complex forms.
NEED_A_LIBRARY = set(
    "cholesky_update eig eigh hessenberg ormqr schur svd tridiagonal tridiagonal_eigh".split()
) | {"tridiagonal_solve"}


def is_supported(example):
    try:
        on_gpu(example).lower(*example.operands()).as_text("graph")
    except NotImplementedError as error:
        assert "is not supported on the GPU" in str(error)
        return False
    return True


@pytest.mark.parametrize("case", [x for x in CASES if "compiled_matches_numpy" not in x.exempt], ids=str)
def test_a_primitive(gpu, case, monkeypatch):
    monkeypatch.setattr(laws, "jit", on_gpu)
    with pullback.enable_x64():
        if case.primitive.calls_library or case.name == "sort":
            examples = list(filter(is_supported, case.examples()))
            assert bool(examples) != (case.name in NEED_A_LIBRARY)
            monkeypatch.setattr(case, "examples", lambda: examples)
        laws.compiled_matches_numpy(case)


def newton(a):
    improve = lambda x: 0.5 * (x + a / x)
    return lax.while_loop(lambda x: abs(x * x - a) > 1e-3 * a, improve, a)


def recurrent(weights, xs):
    return lax.scan(lambda h, x: (jnp.tanh(weights @ h + x), h.sum()), xs[0], xs)[1].sum()


def convolved(x, kernel):
    return lax.reduce_window(
        lax.conv(x, kernel, (1, 1), "SAME"), -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"
    )


# Each reaches another schedule.
PROGRAMS = {
    "elementwise": (lambda x, y: jnp.tanh(x) * y.T, (301, 77), (77, 301)),
    "rows": (pullback.nn.softmax, (40, 1001)),
    "columns": (lambda x: (x.sum(0), x.argmax(0)), (2001, 70)),
    "everything": (lambda x: (x.mean(), x.max(), x.argmin(), (x * 1j + 1).sum(), (x > 4).any()), (300_001,)),
    "running sum": (lambda x, y: (x.cumsum(), lax.cummax(y, 1)), (70_001,), (300, 45)),
    "gather": (lambda x, at: x[(at * 30).astype(int)], (100, 33), (999,)),
    "scatter": (lambda x, at: x.at[(at * 30).astype(int)].add(at), (100,), (3001,)),
    "tiled product": (jnp.matmul, (3, 70, 45), (3, 45, 130)),
    "transposed product": (lambda x, y: (x.T @ y.T).T, (90, 67), (50, 90)),
    "cuBLAS": (lambda x, y: (x @ y, x[5:] @ x.T, y.T @ y), (520, 515), (515, 530)),
    "narrow product": (
        lambda x: ((y := jnp.sign(x).astype("bfloat16")) @ y.T).astype(float),
        (520, 515),
    ),
    "convolution": (
        grad(lambda x, kernel: convolved(x, kernel).sum(), (0, 1)),
        (2, 5, 12, 12),
        (18, 5, 3, 3),
    ),
    "a thread for each lane": (vmap(lambda a: newton(1 + a * a)), (1000,)),
    "a loop in one block": (grad(recurrent), (40, 40), (4, 40)),
    "a loop on the host": (lambda x: lax.while_loop(lambda y: y.std() > 0.3, lambda y: y / 2, x), (300_000,)),
    "a branch on the host": (lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), (300_000,)),
    "small solves": (vmap(lambda x, y: jnp.linalg.solve(x + 6 * jnp.eye(4), y)), (300, 4, 4), (300, 4)),
    "random numbers": (lambda x: pullback.random.normal(pullback.random.key(x.argmax()), x.shape), (5001,)),
    "no elements": (lambda x, y: (x + 1, x.sum(0), y), (0, 3), (2,)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(gpu, name):
    function, *shapes = PROGRAMS[name]
    arguments = [normal(*shape) for shape in shapes]
    results, expected = (pullback.tree.leaves(jit(function)(*arguments)) for jit in (on_gpu, pullback.jit))
    for found, wanted in zip(results, expected, strict=True):
        assert found.device.platform == "gpu"
        scale = np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found, wanted, 0, 2e-5 * scale * (wanted.dtype.kind in "fc"), strict=True)


@pytest.mark.parametrize("gpu", ["emulator", "hardware"], indirect=True)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_huge_angles_and_remainders_without_the_c_library(gpu, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    x = (rng.uniform(-1, 1, 200) * 2.0 ** rng.integers(10, info.maxexp, 200)).astype(dtype)
    y = (rng.uniform(-1, 1, 200) * 2.0 ** rng.integers(info.minexp - 10, 90, 200)).astype(dtype)
    x[0] = 6381956970095103 * 2.0**797 if dtype == "float64" else 16367173 * 2.0**72  # Nearest to k pi / 2.
    with pullback.enable_x64():
        *circular, remainder = on_gpu(lambda x, y: (jnp.sin(x), jnp.cos(x), jnp.tan(x), lax.rem(x, y)))(x, y)
    np.testing.assert_array_equal(remainder, np.fmod(x, y))
    for found, function in zip(circular, (mpmath.sin, mpmath.cos, mpmath.tan)):
        np.testing.assert_allclose(found, [float(function(float(each))) for each in x], 3 * info.eps)


def test_random_programs(gpu, request):
    kind, child = request.node.callspec.params["gpu"], Child()
    seeds = range(2000) if kind == "hardware" else range(1, 60)
    if kind == "interpreter":  # It takes a step of a loop at a time.
        seeds = [x for x in seeds if max(np.prod(shape) for shape, _ in generate(x).inputs) < 3000]
    assert [failure for seed in seeds if (failure := report(child, seed, 20, kind))] == []
    child.close()
