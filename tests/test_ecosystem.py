"""Arrays among other libraries and Python's protocols, and the names that are refused under the alias."""

import copy
import pickle
import sys

import numpy as np
import pytest
import scipy.optimize
from test_launcher import output_of

import pullback as jax
import pullback.numpy as jnp

DATA = np.arange(6).reshape(2, 3)
DTYPES = ["bool", "int8", "uint32", "float16", "float32", "complex64"]
MAKERS = {
    "converted": jnp.asarray,
    "compiled": jax.jit(lambda x: x[::-1][::-1] * x.dtype.type(1)),
    "a view": lambda x: jnp.asarray(x.T).T,
}


@pytest.fixture(params=[(dtype, maker) for dtype in DTYPES for maker in MAKERS], ids=str)
def pair(request):
    dtype, maker = request.param
    return MAKERS[maker](DATA.astype(dtype)), DATA.astype(dtype)


def test_numpy_reads_an_array_in_place_and_cannot_write(pair):
    x, expected = pair
    view = np.asarray(x, copy=False)
    np.testing.assert_array_equal(view, expected, strict=True)
    assert view.ctypes.data == x.unsafe_buffer_pointer() and not view.flags.writeable
    np.array(x)[...] = 1
    np.testing.assert_array_equal(x, expected)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python classes cannot export buffers before 3.12")
def test_buffer_protocol(pair):
    x, expected = pair
    assert memoryview(x).readonly and memoryview(x).shape == (2, 3) and bytes(x) == expected.tobytes()


def test_dlpack_goes_both_ways(pair):
    x, expected = pair
    assert jax.dlpack.is_supported_dtype(x.dtype)
    np.testing.assert_array_equal(np.from_dlpack(x), expected, strict=True)
    assert np.from_dlpack(x, copy=False).ctypes.data == x.unsafe_buffer_pointer()
    source = expected.copy()
    imported = jax.dlpack.from_dlpack(source)
    source[...] = 1
    np.testing.assert_array_equal(imported, expected, strict=True)


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_the_type(twin):
    for x in (jnp.asarray(1.5), jnp.ones(3, jnp.bfloat16), jax.random.split(jax.random.key(1))):
        assert twin(x).aval is x.aval and (twin(x) == x).all()


def test_code_written_for_the_array_api_runs_and_compiles():
    def standardised(x):
        xp = x.__array_namespace__()
        wide = xp.astype(x, xp.__array_namespace_info__().default_dtypes()["real floating"])
        assert xp.isdtype(wide.dtype, "real floating") and xp.__array_api_version__ >= "2023.12"
        centred = wide - xp.mean(wide, axis=-1, keepdims=True)
        return xp.concat([centred.mT / xp.linalg.vector_norm(centred, axis=-1), xp.ones((1, 2))])

    for f in (standardised, jax.jit(standardised)):
        np.testing.assert_allclose(f(jnp.asarray(DATA)), standardised(DATA), rtol=1e-6)
    assert list(jnp.__array_namespace_info__().dtypes(kind=("bool", "real floating"))) == ["bool", "float32"]
    x = jnp.ones(2)
    assert jnp.zeros(2, device=x.device).to_device(x.device).device == x.device


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP", "trust-ncg"])
def test_scipy_optimize_takes_arrays(method):
    def valley(x):
        return (1 - x[0]) ** 2 + 5 * (x[1] - x[0] ** 2) ** 2

    with jax.enable_x64():
        second = {"hess": jax.jit(jax.hessian(valley))} if method == "trust-ncg" else {}
        both = jax.jit(jax.value_and_grad(valley))
        found = scipy.optimize.minimize(both, jnp.zeros(2), method=method, jac=True, **second)
    np.testing.assert_allclose(found.x, 1, atol=1e-2)


def test_removed_and_unsupported_names_say_what_to_do(tmp_path):
    refused = {
        "jax.tree_map": "AttributeError: .* Use jax.tree.map instead",
        "jax.core.get_aval": "AttributeError: .* Use jax.typeof instead",
        "jax.experimental.enable_x64": "AttributeError: .* Use jax.enable_x64 instead",
        "import jax.experimental.host_callback": "ModuleNotFoundError: .* Use jax.pure_callback",
        "from jax.config import config": "ModuleNotFoundError: .* `from jax import config`",
        "jax.new_ref(1.0)": "NotImplementedError: .* mutable arrays",
        "from jax.experimental.sparse import BCOO; BCOO.fromdense(1)": "NotImplementedError: .* sparse",
        "from jax.experimental import hijax; hijax.HiPrim()": "NotImplementedError: .* hijax",
    }
    source = f"""
        import re, jax
        from pullback.compat.removed import REPLACEMENTS
        removed = dict.fromkeys(set(REPLACEMENTS) - {{"jax.config"}}, "JAX removed it. Use")
        for code, pattern in (removed | {refused!r}).items():
            try:
                exec(code)
                print(code, "raised nothing")
            except Exception as error:
                if not re.search(pattern, f"{{type(error).__name__}}: {{error}}"):
                    print(code, error)
    """
    assert output_of(tmp_path, source, "-m", "pullback") == []
