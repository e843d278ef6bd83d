"""`latex`: the formulas equal the functions, and read as a mathematician would write them."""

import re
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
from latex_cases import OTHERS, SMOOTH, TABLE, A, W, floats, gradient_of, k, newton, s, v, x, y
from latex_evaluation import Evaluation
from latex_reading import read_latex

import pullback as jax
import pullback.numpy as jnp
from pullback import lax
from pullback.core.shape_specs import SymbolicScope
from pullback.extend.core import Primitive
from pullback.inspect.latex import latex


def check_equal(function, *args):
    typeset = latex(function, *args)
    with np.errstate(all="ignore"):
        found = Evaluation(typeset, jax.tree.leaves(args)).results()
    results = function(*jax.tree.map(jnp.asarray, args))
    for ours, expected in zip(found, jax.tree.leaves(results), strict=True):
        assert ours.shape == expected.shape
        np.testing.assert_allclose(ours, expected, rtol=2e-4, atol=2e-4, err_msg=str(typeset))


@pytest.mark.parametrize("name", SMOOTH | OTHERS)
def test_formula_equals_function(name):
    check_equal(*(SMOOTH | OTHERS)[name])


@pytest.mark.parametrize("name", SMOOTH)
def test_formula_equals_gradient(name):
    function, *args = SMOOTH[name]
    check_equal(gradient_of(function), *args)


def random_arithmetic(generator, depth):
    """Return a function of a NumPy-like module and two scalars."""
    if depth == 0:
        number = generator.choice([-3, -1, 0.5, 1, 2, 0.3, -0.25, 1 / 3])
        leaves = [lambda np, x, y: x, lambda np, x, y: y] * 2 + [lambda np, x, y: np.asarray(number)]
        return generator.choice(leaves)
    operations = [
        lambda np, a, b: a + b,
        lambda np, a, b: a - b,
        lambda np, a, b: a * b,
        lambda np, a, b: -a * b,
        lambda np, a, b: a / (2 + np.sin(b)),
        lambda np, a, b: -(a**2) - b,
        lambda np, a, b: (-a) ** 3 / 7,
        lambda np, a, b: (1 - a) * (1 + a) * b,
        lambda np, a, b: np.exp(-np.tanh(a)) ** 2 * b,
        lambda np, a, b: np.sqrt(abs(a) + 1) ** -3 - b,
        lambda np, a, b: (2 + np.sin(a)) ** np.tanh(b),
        lambda np, a, b: np.where(np.sin(a) > 0.1, b, a),
    ]
    operation = generator.choice(operations)
    left, right = (random_arithmetic(generator, generator.integers(depth)) for _ in range(2))
    return lambda np, x, y: operation(np, left(np, x, y), right(np, x, y))


@pytest.mark.parametrize("seed", range(8))
def test_text_of_random_arithmetic_reads_as_the_function(seed):
    generator = np.random.default_rng(seed)
    for _ in range(25):
        function, (a, b) = random_arithmetic(generator, 5), generator.uniform(-1, 1, 2)
        source = str(latex(partial(function, jnp), a, b))
        assert read_latex(source, x=a, y=b) == pytest.approx(function(np, a, b), rel=1e-5, abs=1e-6), source
        assert "+ -" not in source and "- -" not in source


def loss(W, x):
    return jnp.sum((W @ x) ** 2) / 2


def energy(x, beta):
    return beta * jnp.sum(x**3)


SOURCES = [
    (
        jax.grad(partial(energy, beta=2.0)),
        (x,),
        r"\frac{\partial \mathrm{energy}}{\partial x_{i}} = 6 x_{i}^{2}",
    ),
    (lambda W, x: W @ x, (W, x), r"\sum_{j} W_{ij} x_{j}"),
    (lambda W, v: W.T + v, (W, v), r"W_{ji} + v_{j}"),
    (lambda A: jnp.trace(A), (A,), r"\sum_{i} A_{ii}"),
    (lambda x, y: x + -y, (x, y), r"x_{i} - y_{i}"),
    (lambda x, y: (x + y) / (2 * x * x), (s, s), r"\frac{x + y}{2 x^{2}}"),
    (lambda alpha, λ: jnp.sqrt(alpha) * λ * np.pi, (s, s), r"\pi \lambda \sqrt{\alpha}"),
    (lambda x: jnp.where(x > 0, x, 0), (x,), r"\mathbf{1}[x_{i} > 0] \, x_{i}"),
    (lambda x: x[1:] - x[:-1], (x,), r"f_{i} = x_{i + 1} - x_{i} \qquad (0 \le i < 3)"),
    (lambda x: x[:2].sum(), (x,), r"\sum_{i=0}^{1} x_{i}"),
    (lambda x: jnp.roll(x, 1), (x,), r"f_{i} = x_{(i - 1) \bmod 4} \qquad (0 \le i < 4)"),
    (lambda x, k: x[k], (x, k), r"x_{k_{i}} \qquad (\text{given } 0 \le k_{i} < 4)"),
    (lambda x: x[x.argmax()], (x,), r"x_{\operatorname*{arg\,max}_{i} x_{i}}"),
    (lambda k, s: k // 3 + s % 2, (k, s), r"\lfloor k_{i} / 3\rfloor + (s \bmod 2)"),
    (lambda W: W.reshape(-1).reshape(3, 4).ravel().sum(), (W,), r"\sum_{i,j} W_{ij}"),
    (lambda i, j: i @ j, (W, x), r"\sum_{l} i_{kl} j_{l}"),
    (lambda e: jnp.exp(e), (s,), r"\exp(e)"),
    (lambda x: TABLE @ x, (x,), r"\sum_{j} \mathrm{TABLE}_{ij} \, x_{j}"),
    (jax.vmap(lambda w, x: w @ x, (0, None)), (W, x), r"\sum_{j} w_{ij} x_{j}"),
    (jax.jit(lambda x, n: x**n, static_argnums=1), (s, 3), r"x^{3}"),
    (lambda x: x.sum(0), (jax.ShapeDtypeStruct((10**6, 10**6), np.float32),), r"\sum_{j} x_{ji}"),
    (jax.grad(loss), (W, x), r"\frac{\partial \mathrm{loss}}{\partial W_{ij}} = x_{j} \sum_{k} W_{ik} x_{k}"),
    (jax.jit(jax.grad(lambda x, y: x @ y, 1)), (x, y), r"\frac{\partial f}{\partial y_{i}} = x_{i}"),
    (jax.grad(jax.grad(lambda x: x**3)), (s,), r"\frac{\partial^{2} f}{\partial x \, \partial x} = 6 x"),
    (
        jax.jacrev(lambda x: x**2),
        (x,),
        r"\frac{\partial f_{i}}{\partial x_{j}} = 2 \delta_{ij} x_{j} \qquad (0 \le i < 4)",
    ),
    (jax.vmap(jax.grad(lambda x: jnp.tanh(x))), (x,), r"(\nabla_{x} f)_{i} = 1 - \tanh^{2}(x_{i})"),
    (partial(jax.grad(energy), beta=2.0), (x,), r"\mathrm{result}_{i} = 6 x_{i}^{2}"),
]


@pytest.mark.parametrize(("function", "args", "expected"), SOURCES)
def test_source(function, args, expected):
    assert str(latex(function, *args)) == expected


def left_sides(typeset):
    return [line.split(" &= ")[0] for line in str(typeset).splitlines() if " &= " in line]


def test_each_result_of_value_and_grad_has_its_heading():
    function = jax.value_and_grad(lambda x, beta: (energy(x, beta), x + 1), (1, 0), has_aux=True)
    headings = [
        "f",
        r"\mathrm{aux}_{i}",
        r"\frac{\partial f}{\partial \beta}",
        r"\frac{\partial f}{\partial x_{i}}",
    ]
    assert left_sides(latex(function, x, s))[-4:] == headings
    check_equal(function, x, s)


def test_leaves_and_keywords_keep_their_names():
    source = str(latex(lambda params, *, z, a: params["w"] @ z - a, {"w": W}, z=x, a=v))
    assert source == r"\sum_{j} \mathrm{params{.}w}_{ij} \, z_{j} - a_{i}"


def test_loop_is_a_recurrence():
    assert str(latex(newton, s)).splitlines()[1:-1] == [
        r"h^{(0)} &= a \\",
        r"h^{(t + 1)} &= \frac{1}{2} \left(h^{(t)} + \frac{a}{h^{(t)}}\right) \\",
        r"T &= \min\{t \ge 0 : \lvert (h^{(t)})^{2} - a\rvert \le 0.0001\} \\",
        r"\mathrm{newton} &= h^{(T)}",
    ]


def test_carry_that_is_only_added_to_is_a_sum():
    function = lambda x: lax.fori_loop(0, 4, lambda i, total: total + i * x[i] ** 2, 0.0)
    assert str(latex(function, x)) == r"\sum_{i} i x_{i}^{2}"


def test_condition_is_stated_even_if_the_subscript_cancels():
    source = str(latex(jax.grad(lambda v, x, k: x.at[k].add(v).sum()), v, x, k))
    assert source == r"\frac{\partial f}{\partial v_{i}} = 1 \qquad (\text{given } 0 \le k_{i} < 4)"


def test_known_subscript_out_of_range_is_dropped():
    check_equal(lambda x, y: x.at[jnp.sin(y[:0].sum() + 1).astype(int) + 7].set(2.0), x, y)


def test_notebook_shows_it():
    assert latex(lambda W, x: W @ x, W, x)._repr_latex_() == "$$\n\\sum_{j} W_{ij} x_{j}\n$$"


def test_primitive_of_a_user_is_a_named_operator():
    primitive = Primitive("add")
    primitive.def_impl(lambda x, *, shift: jnp.roll(x, shift))
    primitive.def_abstract_eval(lambda x, *, shift: x)
    function = lambda x: primitive.bind(x, shift=1)
    assert str(latex(function, x)) == r"\mathrm{add}(x;\; \mathrm{shift{=}1})_{i}"
    check_equal(lambda x: 2 * function(x**2), x)


def test_random_numbers_and_callbacks_are_typeset():
    def noisy(key, x):
        jax.debug.print("{}", x)
        return jax.pure_callback(np.cbrt, x, x) + jax.random.normal(key, x.shape)

    source = str(latex(noisy, jax.random.key(0), x))
    assert "threefry" in source and r"pure\_callback" in source


SYMBOLIC = [
    lambda W: W @ W.T,
    lambda W: W.mean(0),
    lambda W: W[1:] - W[:-1],
    lambda W: W[::-1, ::2],
    lambda W: jnp.concatenate([W, 2 * W]).reshape(-1),
    lambda W: jnp.cumsum(jnp.pad(W, 1), 0),
    lambda W: lax.scan(lambda h, w: (h * w + 1, h), W[0], W),
    jax.grad(lambda W: jnp.sum(jnp.tanh(W @ W.T)[1:])),
]


@pytest.mark.parametrize("function", SYMBOLIC)
def test_symbolic_sizes(function):
    typeset = latex(function, jax.ShapeDtypeStruct(SymbolicScope().shape("n + 1, 2*m"), np.float32))
    for n, m in [(1, 1), (3, 2)]:
        W = floats(n + 1, 2 * m)
        found = Evaluation(typeset, [W], {"n": n, "m": m}).results()
        for ours, expected in zip(found, jax.tree.leaves(function(jnp.asarray(W))), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


def test_symbolic_size_is_written_and_is_no_index():
    struct = jax.ShapeDtypeStruct(SymbolicScope().shape("2*i + 1"), np.float32)
    assert str(latex(lambda x: x[1:].sum(), struct)) == r"\sum_{j=0}^{2 i - 1} x_{j + 1}"


STEPS = [
    lambda x: jnp.sin(x) * x + x,
    lambda x: jnp.tanh(A @ x),
    lambda x: 1.5 * x,
    lambda x: jnp.roll(x.reshape(2, 2).T, 1).ravel()[::-1],
    lambda x: x[x.astype(int)],
]


@pytest.mark.parametrize("step", STEPS)
def test_source_grows_linearly(step):
    def chain(count, x):
        for _ in range(count):
            x = step(x)
        return x.sum()

    both = lambda count: jax.value_and_grad(partial(chain, count))
    short, long = (len(str(latex(both(count), x))) for count in (25, 100))
    assert long < 5 * short


def test_thousands_of_equations_need_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = jnp.sin(x) + 1
        return x

    assert read_latex(str(latex(chain, s)), x=0.7) == pytest.approx(float(chain(s)), rel=1e-5)


def test_names_are_distinct_when_letters_run_out():
    def chain(u, v):
        for _ in range(40):
            u = jnp.sin(u + v) * u
        return u

    names = left_sides(latex(chain, s, s))
    assert len(set(names) | {"u", "v"}) == len(names) + 2 > 30
    assert read_latex(str(latex(chain, s, s)), u=1.1, v=0.4) == pytest.approx(
        float(chain(1.1, 0.4)), rel=1e-4
    )


AWKWARD = [
    "a<b",
    "a_b",
    "\\end{aligned}",
    "$x$",
    "50%",
    "a&b",
    "a^b",
    "~#",
    "é",
    "重",
    "θ",
    "a\nb",
    "😀",
    "'\"",
]


def awkward_source():
    def function(p):
        return [jnp.sin(p[key]) for key in AWKWARD]

    function.__name__ = "<b>_%"
    return str(latex(function, dict.fromkeys(AWKWARD, x)))


def test_awkward_names_stay_text():
    source = awkward_source()
    assert source.isascii() and source.count(r"\end{aligned}") == 1
    assert source.count("\n") == len(AWKWARD) + 1
    assert not re.search(r"(?<!\\)[$%#]|~|<[a-z/]|(?<!\\)&(?!=)", source)
    for shown in [r"a\_b", r"50\%", r"\acute{e}", "91CD", r"\theta", r"{\backslash}end\{aligned\}"]:
        assert shown in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_accepts_every_source(tmp_path):
    sources = [latex(*case) for case in (SMOOTH | OTHERS).values()]
    sources += [latex(gradient_of(function), *args) for function, *args in SMOOTH.values()]
    body = "\n".join(rf"\[{source}\]" + "\n" for source in [*sources, awkward_source()])
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "all.tex").write_text(preamble + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-2000:]


def test_errors_name_the_cause():
    with pytest.raises(
        TypeError, match=r"latex: the argument p\.mode of <lambda> is a str.*functools.partial"
    ):
        latex(lambda p: p["x"], {"x": x, "mode": "fast"})
    with pytest.raises(ValueError, match="latex: <lambda> returns no array"):
        latex(lambda x: None, x)
    with pytest.raises(TypeError, match="latex: Expected a callable"):
        latex(x)
