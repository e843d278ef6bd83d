"""Wrote the files of version 1 in this folder, each with its arguments and the results by NumPy and SciPy.

The files stand for those that users hold, so they are never written again. Run this for a new version only:
`PYTHONPATH=tests python tests/stored/write.py`.
"""

import sys
from math import prod
from pathlib import Path

import ml_dtypes
import numpy as np
from export_files import Layer, Point, catalogue_text
from primitive_cases import CASES
from primitive_examples import Example, Form, Operand
from scipy import linalg, special, stats

import pullback
import pullback.numpy as jnp
from pullback import export, lax
from pullback.export.catalogue import CATALOGUE, lookup
from pullback.export.container import VERSION
from pullback.lax.linalg.base import MatrixPrimitive
from pullback.lax.special.expansion import Expanded

FOLDER = Path(__file__).parent
RNG = np.random.default_rng(0)


def uniform(low, high, shape=(5,)):
    return RNG.uniform(low, high, shape).astype(np.float32)


def tabled(case):
    """Yield a function, operands and results for each small form in the table of primitives."""
    examples = case.in_every_form()
    if case.elementwise:
        forms = {repr(each.params): each.form for each in examples}.values()
        forms = [
            Form(*[Operand((5,), x.low, x.high) for x in form.operands], **form.params) for form in forms
        ]
        examples = [Example(case, form, case.main_dtype) for form in forms]
    size = lambda example: sum(prod(x.shape) for x in example.form.operands)
    for example in sorted(filter(lambda each: size(each) or not each.form.operands, examples), key=size)[:4]:
        operands = example.operands()
        expected = example.expected(operands)
        if any(x.dtype.itemsize == 8 and x.dtype.kind != "c" for x in expected) or size(example) > 400:
            continue
        # The signs of a factorization's vectors are LAPACK's to choose.
        sign = abs if isinstance(case.primitive, MatrixPrimitive) else lambda x: x
        yield lambda *xs, f=example, g=sign: list(map(g, f(*xs))), operands, list(map(sign, expected))


def slope(function, position):
    def at(*xs, step):
        return function(*xs[:position], xs[position] + step, *xs[position + 1 :])

    return lambda *xs: (at(*xs, step=1e-5) - at(*xs, step=-1e-5)) / 2e-5


def sample_slope(a, x):
    return -slope(special.gammainc, 0)(a, x) / stats.gamma.pdf(x, a)


def special_functions():
    a, b, c, unit = uniform(1, 3), uniform(1, 3), uniform(3, 4), uniform(0.1, 0.9)
    order, z = np.float32([0, 1, 2, 3, 2]), (a + 1j * unit).astype(np.complex64)
    by_name = {
        "dawsn expi gamma spence": [a],
        "loggamma wofz": [z],
        "ndtri_exp": [-a],
        "beta betaln owens_t poch": [a, b],
        "comb": [c, a],
        "expn iv jn kn yn": [order, a],
        "gammaincinv gammainccinv": [a, unit],
        "betaincc betaincinv": [a, b, unit],
        "hyp1f1": [a, b, unit],
        "hyp2f1": [a, b, c, unit / 2],
    }
    rows = [(name, getattr(special, name), xs) for names, xs in by_name.items() for name in names.split()]
    rows += [
        ("sine_integral", lambda x: special.sici(x)[0], [a]),
        ("cosine_integral", lambda x: special.sici(x)[1], [a]),
        ("fresnel_sine", lambda x: special.fresnel(x)[0], [a]),
        ("fresnel_cosine", lambda x: special.fresnel(x)[1], [a]),
        ("trigamma", lambda x: special.polygamma(1, x), [a]),
        ("gamma_density", lambda a, x: stats.gamma.pdf(x, a), [a, b]),
        ("gamma_logpdf", stats.gamma.logpdf, [a, b]),
        ("beta_density", lambda a, b, x: stats.beta.pdf(x, a, b), [a, b, unit]),
        ("binomial_logpmf", lambda s, f, p: stats.binom.logpmf(s, s + f, p), [order, order + 1, unit]),
        ("random_gamma_grad", sample_slope, [a, b]),
        ("random_loggamma_grad", lambda a, y: sample_slope(a, np.exp(y)) / np.exp(y), [a, unit]),
        (
            "normalised_legendre",
            lambda n, m, theta: special.sph_harm_y(n.astype(int), m.astype(int), theta, 0).real,
            [order + 1, order, a],
        ),
        ("igamma_grad_a", slope(special.gammainc, 0), [a, b]),
        ("regularized_incomplete_beta_grad_b", slope(special.betainc, 1), [a, b, unit]),
    ]
    for name, reference, xs in rows:
        expected = reference(*[x.astype(np.result_type(x, float)) for x in xs]).astype(xs[-1].dtype)
        yield lambda *xs, name=name: [lookup(name)[0].bind(*xs)], xs, [expected]


def programs():
    x, matrix = uniform(1, 2), uniform(0, 1, (5, 5)) + 5 * np.eye(5, dtype=np.float32)

    def solved(a, b):
        solve = lambda matvec, b: jnp.linalg.inv(a) @ b
        return lax.custom_linear_solve(lambda v: a @ v, b, solve, lambda vecmat, b: jnp.linalg.inv(a).T @ b)

    def doubled(x):
        return lax.while_loop(lambda y: y.sum() < 100, lambda y: 2 * y, x)

    rows = [
        (pullback.jit(jnp.sin), [x], np.sin(x)),
        (pullback.checkpoint(jnp.cos), [x], np.cos(x)),
        (lambda x: lax.switch(x.argmax() * 0 + 1, [jnp.sin, jnp.exp, jnp.cos], x), [x], np.exp(x)),
        (
            lambda x: lax.scan(lambda c, y: (c + y, c + y), 0.0, x, reverse=True)[1],
            [x],
            x[::-1].cumsum()[::-1],
        ),
        (doubled, [x], x * 2 ** np.ceil(np.log2(100 / x.sum()))),
        (solved, [matrix, x], linalg.solve(matrix, x)),
        (
            lambda a, x: pullback.custom_derivatives.linear_call(jnp.dot, lambda a, y: a.T @ y, a, x),
            [matrix, x],
            matrix @ x,
        ),
    ]
    for function, xs, expected in rows:
        yield lambda *xs, f=function: [f(*xs)], xs, [expected]


def loops():
    x = np.float32([1.5, 2, 3])
    doubled = lambda x: lax.while_loop(lambda y: y.sum() < 100, lambda y: 2 * y, x)
    yield lambda x: [pullback.grad(lambda x: (doubled(x) ** 2).sum())(x)], [x], [2 * 16**2 * x]
    yield lambda x: [pullback.custom_batching.sequential_vmap(jnp.sin)(x)], [x], [np.sin(x)]


def save(name, blob, **groups):
    path = FOLDER / f"version{VERSION}-{name}.pullback"
    if path.exists():
        sys.exit(f"{path} exists, and must stay as it is.")
    path.write_bytes(blob)
    arrays = {}
    for group, xs in groups.items():
        # One array of numbers for each group is far smaller than an entry for each leaf.
        arrays[group] = np.concatenate([np.asarray(x).astype(complex).ravel() for x in xs])
    if arrays:
        np.savez_compressed(path.with_suffix(".npz"), **arrays)


def write_rows(name, rows):
    functions, operands, expected = zip(*rows)

    def function(*operands):
        return [f(*xs) for f, xs in zip(functions, operands)]

    function.__name__ = name
    exported = export.export(pullback.jit(function))(*map(list, operands))
    leaves = pullback.tree.leaves
    save(name, exported.serialize(), arguments=leaves(operands), results=leaves(expected))


def write_model():
    """Pytrees, constrained symbols, constants of every dtype, and a custom rule with its VJP."""
    weights, scale = uniform(-1, 1, (3, 3)), np.float32(1.5)
    names = "bool int8 int16 int32 uint8 uint16 uint32 float16 float32 complex64".split()
    constants = [np.arange(3).astype(dtype) for dtype in [*names, ml_dtypes.bfloat16]]
    key = pullback.random.key(7)

    def model(layer, batch, *, scale):
        hidden = pullback.nn.relu(batch["x"] @ layer.weights) * scale
        pairs = hidden.reshape(-1, 2, 3).sum(1)
        point = Point(pairs[1:] - pairs[:-1], hidden.sum(0) / hidden.shape[0])
        return point, None, [constants, key, np.zeros(2, pullback.float0)]

    shape = export.symbolic_shape("2*n, 3", constraints=["n >= 2", "n*n <= 100"])
    exported = export.export(pullback.jit(model))(
        Layer(weights, "dense"), {"x": pullback.ShapeDtypeStruct(shape, np.float32)}, scale=scale
    )
    save("model", exported.serialize(vjp_order=1))


def write_wide():
    constants = [
        np.array([2**40 + 1, 3]).astype(dtype) for dtype in "int64 uint64 float64 complex128".split()
    ]
    x = RNG.uniform(0, 1, 2)
    with pullback.enable_x64(True):
        write_rows("wide", [(lambda x: [jnp.exp(x), *constants], [x], [np.exp(x), *constants])])


def main():
    groups = {"elementwise": [], "structure": [], "matrices": [], "special": list(special_functions())}
    with pullback.enable_x64(True):
        for case in CASES:
            if case.name in CATALOGUE and case.name != "dim_as_value":
                group = "elementwise" if case.elementwise else "structure"
                group = "matrices" if isinstance(case.primitive, MatrixPrimitive) else group
                groups["special" if isinstance(case.primitive, Expanded) else group] += tabled(case)
    for name, rows in (groups | {"programs": programs(), "loops": loops()}).items():
        write_rows(name, rows)
    write_model()
    write_wide()
    (FOLDER / f"version{VERSION}-primitives.txt").write_text(catalogue_text())


if __name__ == "__main__":
    main()
