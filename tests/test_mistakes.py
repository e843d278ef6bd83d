"""A new user's mistakes. Each error has JAX's class, ends at the user's line, and gives cause and remedy."""

import math
import sys
import traceback
from types import ModuleType

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import errors, grad, jit, lax, random, vmap
from pullback.compat import removed

X, M, KEY = jnp.arange(3.0), jnp.ones((2, 3)), random.key(0)


def assign(target):
    target[0] = 1


def delete(target):
    del target[0]


def leak():
    kept = []
    jit(kept.append)(X)
    return kept[0] + 1


class Model:
    @jit
    def apply(self, x):
        return x


def absent(name):
    """Ask for an attribute of an empty stand-in for a module of the alias."""
    module, _, attribute = name.rpartition(".")
    removed.explain_on_access(module, stand_in := ModuleType(module))
    return getattr(stand_in, attribute)


def scan(body, init=0.0, xs=X):
    return lax.scan(body, init, xs)


BOOL, CONCRETE = errors.TracerBoolConversionError, errors.ConcretizationTypeError
INTEGER, ARRAY = errors.TracerIntegerConversionError, errors.TracerArrayConversionError

# The mistake, its class, words of the cause, and words of the remedy.
MISTAKES = {
    "item assignment": (lambda: assign(X), TypeError, "immutable", "x = x.at[index].set(y)"),
    "assignment to at": (lambda: assign(X.at), TypeError, "immutable", "x = x.at[index].set(y)"),
    "item deletion": (lambda: delete(X), TypeError, "immutable", "jnp.delete"),
    "out argument": (lambda: jnp.add(X, X, out=X), NotImplementedError, "immutable", "Use the result"),
    "if under jit": (lambda: jit(lambda x: 1 if x > 0 else 2)(1.0), BOOL, "the argument x", "lax.cond"),
    "if under vmap": (lambda: vmap(lambda x: 1 if x > 0 else 2)(X), BOOL, "differs between", "jnp.where"),
    "and on tracers": (lambda: jit(lambda x: x > 0 and x < 1)(1.0), BOOL, "boolean conversion", "&"),
    "builtin max": (lambda: scan(lambda c, x: (max(c, x), x)), BOOL, "in scan", "jnp.maximum"),
    "if on many elements": (lambda: bool(X > 0), ValueError, "3 elements", "a.any()"),
    "traced shape": (lambda: jit(lambda n: jnp.zeros(n))(3), TypeError, "concrete values", "static_argnums"),
    "traced arange": (lambda: jit(lambda n: jnp.arange(n))(3), CONCRETE, "argument n", "static_argnums"),
    "traced axis": (lambda: jit(lambda n: M.sum(n))(0), CONCRETE, "axis of jnp.sum", "Python numbers"),
    "traced range": (lambda: jit(lambda n: range(n))(3), INTEGER, "argument n", "lax.fori_loop"),
    "traced slice": (lambda: jit(lambda n: X[:n])(2), IndexError, "static start", "lax.dynamic_slice"),
    "traced index of a list": (lambda: jit(lambda i: [1, 2][i])(0), INTEGER, "argument i", "a jax array"),
    "traced index of NumPy's": (lambda: jit(lambda i: np.ones(3)[i])(0), ARRAY, "argument i", "jnp.asarray"),
    "mask under jit": (
        lambda: jit(lambda x: x[x > 0])(X),
        errors.NonConcreteBooleanIndexError,
        "size is unknown",
        "jnp.where",
    ),
    "nonzero under jit": (lambda: jit(jnp.nonzero)(X), CONCRETE, "nonzero", "with size="),
    "NumPy under jit": (lambda: jit(lambda x: np.linalg.norm(x))(X), ARRAY, "traced array", "Call jax.numpy"),
    "NumPy under grad": (lambda: grad(lambda x: np.sin(x))(1.0), ARRAY, "would be lost", "Call jax.numpy"),
    "math under grad": (lambda: grad(lambda x: math.sin(x))(1.0), CONCRETE, "float()", "rather than math"),
    "formatted tracer": (lambda: jit(lambda x: f"{x:.2f}")(1.0), CONCRETE, "format", "jax.debug.print"),
    "leaked tracer": (leak, errors.UnexpectedTracerError, "escaped from jit", "Return the value"),
    "list as array": (lambda: jnp.sum([1, 2]), TypeError, "'list'", "jnp.asarray"),
    "list as operand": (lambda: X + [1, 2, 3], TypeError, "'list'", "jnp.asarray"),
    "list as index": (lambda: X[[0, 1]], TypeError, "non-tuple sequence", "x[jnp.array(seq)]"),
    "dict as array": (lambda: jnp.sin({"w": X}), TypeError, "'dict'", "jax.tree.map"),
    "None as array": (lambda: jnp.sin(None), TypeError, "NoneType", "returns its result"),
    "ragged rows": (lambda: jnp.array([[1], [1, 2]]), ValueError, "differ in length", "Pad them"),
    "large integer": (lambda: jnp.array(2**40), OverflowError, "int32", "jax_enable_x64"),
    "integer grad": (lambda: grad(lambda x: x * x)(2), TypeError, "int32", "2.0 rather than 2"),
    "vector grad": (lambda: grad(jnp.sin)(X), TypeError, "shape: (3,)", "jax.jacobian"),
    "grad of a pair": (lambda: grad(lambda x: (x, x))(1.0), TypeError, "tuple", "has_aux=True"),
    "no aux": (lambda: grad(jnp.sin, has_aux=True)(1.0), TypeError, "returned float32[]", "Return a pair"),
    "grad of a result": (lambda: grad(jnp.sin(1.0)), TypeError, "callable", "not its result"),
    "grad by keyword": (lambda: grad(lambda x: x)(x=1.0), TypeError, "only 0", "not by keyword"),
    "missing key": (lambda: random.normal((3,)), TypeError, "needs a PRNG key", "jax.random.key(seed)"),
    "seed as key": (lambda: random.normal(0, (3,)), TypeError, "type int", "jax.random.key(seed)"),
    "several keys": (lambda: random.normal(random.split(KEY)), ValueError, "single key", "jax.vmap"),
    "arithmetic on keys": (lambda: KEY + 1, TypeError, "key<fry>", "fold_in"),
    "bounds by position": (lambda: random.uniform(KEY, (), 1.0), TypeError, "the dtype goes", "by keyword"),
    "vmap sizes": (lambda: vmap(jnp.add)(X, M), ValueError, "has size 2", "None in in_axes"),
    "vmap of a scalar": (lambda: vmap(jnp.add)(X, 1.0), ValueError, "shape is ()", "None in in_axes"),
    "vmap of a list": (lambda: vmap(jnp.sin)([1.0, 2.0]), ValueError, "x[0]", "jnp.array"),
    "vmap of a string": (lambda: vmap(lambda x, mode: x)(X, "same"), TypeError, "mode", "None in in_axes"),
    "too few in_axes": (lambda: vmap(jnp.add, (0,))(X, X), ValueError, "2 arguments", "Give each an axis"),
    "carry shape": (
        lambda: scan(lambda c, x: (c + x, x), xs=M),
        TypeError,
        "leaves as float32[3]",
        "Start it as",
    ),
    "carry dtype": (lambda: scan(lambda c, x: (c + x, x), jnp.int32(0)), TypeError, "int32[]", "Start it as"),
    "scan without y": (lambda: scan(lambda c, x: c + x), TypeError, "a pair", "Return None for y"),
    "scan of a count": (lambda: scan(lambda c, x: (c, x), xs=5), ValueError, "no leading axis", "length="),
    "growing carry": (
        lambda: lax.fori_loop(0, 3, lambda i, c: {"x": jnp.append(c["x"], i)}, {"x": X}),
        TypeError,
        "carry['x'] enters as float32[3]",
        "have the body return",
    ),
    "body without return": (
        lambda: lax.fori_loop(0, 3, lambda i, c: None, X),
        TypeError,
        "enters as PyTreeDef(*) and leaves as PyTreeDef(None)",
        "Return the same",
    ),
    "vector as loop test": (lambda: lax.while_loop(jnp.isnan, jnp.sin, X), TypeError, "bool[3]", "jnp.any"),
    "branch shapes": (lambda: lax.cond(True, lambda: X, lambda: M), TypeError, "float32[2,3]", "broadcast"),
    "branch dtypes": (lambda: lax.cond(True, lambda: 1, lambda: 1.5), TypeError, "int32[]", "Convert"),
    "vector as predicate": (lambda: lax.cond(X > 0, jnp.sin, jnp.cos, X), TypeError, "bool[3]", "jnp.where"),
    "unhashable static": (lambda: jit(len, static_argnums=0)([1]), ValueError, "type list", "pass a tuple"),
    "string argument": (lambda: jit(lambda mode: 1)("same"), TypeError, "argument mode", "static_argnums"),
    "jitted method": (lambda: Model().apply(X), TypeError, "argument self", "register_dataclass"),
    "matmul shapes": (lambda: M @ M, TypeError, "float32[2,3] and float32[2,3]", "Transpose"),
    "einsum shapes": (
        lambda: jnp.einsum("ij,jk,kl", M, M, M),
        ValueError,
        "(2, 3), (2, 3)",
        "the same letter",
    ),
    "reshape size": (lambda: X.reshape(2, 2), TypeError, "(size 4)", "-1"),
    "concatenate shapes": (lambda: jnp.concatenate([M, M.T]), TypeError, "(2, 3), (3, 2)", "must agree"),
    "concatenate without list": (lambda: jnp.concatenate(X, X), TypeError, "axis", "concatenate([x, y])"),
    "stack shapes": (lambda: jnp.stack([X, X[1:]]), ValueError, "(3,), (2,)", "jnp.concatenate"),
    "broadcast sizes": (lambda: X + X[1:], TypeError, "(3,), (2,)", "equal or 1"),
    "broadcast ranks": (lambda: M + X[1:], ValueError, "(2, 3), (2,)", "x[:, None]"),
    "sizes without tuple": (lambda: jnp.zeros(2, 3), TypeError, "the dtype goes", "zeros((2, 3))"),
    "float size": (lambda: jnp.zeros(4 / 2), TypeError, "got 2.0", "//"),
    "missing axis": (lambda: X.sum(axis=1), ValueError, "dimension 1", "count from 0"),
    "max of two": (lambda: jnp.max(X, 0.0), TypeError, "axis must be an integer", "jnp.maximum"),
    "float index": (lambda: X[1.0], TypeError, "float32", ".astype(int)"),
    "index out of bounds": (lambda: X[3], IndexError, "size 3", 'mode="clip"'),
    "length of a scalar": (lambda: len(X[0]), TypeError, "no axes", "x.size"),
    "float of a vector": (lambda: float(X), TypeError, "float32[3]", "Select one element"),
    "negative power": (lambda: jnp.arange(3) ** -1, TypeError, "int32[3]", ".astype(float)"),
    "no TPU": (lambda: jax.devices("tpu"), RuntimeError, "'tpu'", "Choose among 'cpu'"),
    "removed function": (lambda: absent("jax.numpy.product"), AttributeError, "removed", "jax.numpy.prod "),
    "index_update": (lambda: absent("jax.ops.index_update"), AttributeError, "removed", "x.at[index].set"),
    "global seed": (lambda: absent("jax.random.seed"), AttributeError, "explicit keys", "jax.random.key"),
    "NumPy's random": (lambda: absent("jax.numpy.random"), AttributeError, "explicit keys", "jax.random"),
}


@pytest.mark.parametrize(("mistake", "kind", "cause", "remedy"), MISTAKES.values(), ids=MISTAKES)
def test_an_error_names_the_line_the_cause_and_a_remedy(mistake, kind, cause, remedy, capsys):
    with pytest.raises(kind) as caught:
        mistake()
    error = caught.value
    sys.excepthook(type(error), error, error.__traceback__)
    files = [line.split('"')[1] for line in capsys.readouterr().err.splitlines() if line.startswith("  File")]
    assert set(files) == {__file__}
    message = "".join(traceback.format_exception_only(error))
    assert cause in message
    assert remedy in message


WARNINGS = {
    "float64 without x64": (lambda: jnp.zeros(3, jnp.float64), UserWarning, "jax_enable_x64"),
    "float64 in a method": (lambda: X.astype(jnp.float64), UserWarning, "jax_enable_x64"),
    "float64 in array": (lambda: jnp.array([1.0], jnp.float64), UserWarning, "jax_enable_x64"),
    "float into integers": (lambda: jnp.arange(3).at[0].set(1.5), FutureWarning, "astype"),
    "complex to real": (lambda: (X * 1j).astype(float), np.exceptions.ComplexWarning, r"\.real"),
}


@pytest.mark.parametrize(("mistake", "kind", "remedy"), WARNINGS.values(), ids=WARNINGS)
def test_a_warning_names_the_line_and_a_remedy(mistake, kind, remedy):
    with pytest.warns(kind, match=remedy) as caught:
        mistake()
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, mistake.__code__.co_firstlineno)}
