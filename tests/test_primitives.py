"""Every primitive under every law, and the facts about single primitives that no law states."""

import importlib
import pkgutil
from math import inf, nan

import numpy as np
import pytest
from laws import LAWS, compiled_matches_numpy
from primitive_cases import CASES
from primitive_examples import Case, Form

import pullback
from pullback.core.dtypes import ANY, INT32
from pullback.core.primitive import builtin_primitives

PAIRS = [
    pytest.param(case, law, id=f"{case}-{law.__name__}")
    for case in CASES
    for law in LAWS
    if law.__name__ not in case.exempt
]


@pytest.fixture(autouse=True)
def every_dtype():
    with pullback.enable_x64(True):
        yield


@pytest.mark.parametrize(("case", "law"), PAIRS)
def test_primitive_obeys(case, law):
    law(case)


def test_every_primitive_has_a_case():
    for module in pkgutil.walk_packages(pullback.__path__, "pullback."):
        if not module.name.startswith(("pullback.__main__", "pullback.compat")):
            importlib.import_module(module.name)
    # The primitives that contain programs or name mesh axes are tested with their transformations.
    defined = [
        name
        for name, primitive in builtin_primitives.items()
        if not type(primitive).__module__.startswith(("pullback.transforms.", "pullback.parallel."))
        and name != "pvary"
    ]
    assert sorted(case.name for case in CASES) == sorted(defined)


def test_every_exemption_names_a_law_and_a_reason():
    for case in CASES:
        assert set(case.exempt) <= {law.__name__ for law in LAWS} and all(case.exempt.values()), case.name


def eagerly_and_compiled(name, *operands, **params):
    def function(*xs):
        return builtin_primitives[name].bind(*xs, **params)

    return np.asarray(function(*operands)), np.asarray(pullback.jit(function)(*operands))


@pytest.mark.parametrize(
    ("name", "dtype", "operands", "params", "expected"),
    # The cases that C leaves undefined have XLA's results.
    [
        ("div", "int8", [[7, -7, 7, 5, -128], [2, 2, -2, 0, -1]], {}, [3, -3, -3, -1, -128]),
        ("div", "uint8", [[255, 5], [2, 0]], {}, [127, 255]),
        ("rem", "int8", [[7, -7, 7, 5, -128], [2, 2, -2, 0, -1]], {}, [1, -1, 1, 5, 0]),
        ("abs", "int8", [[-128, -1]], {}, [-128, 1]),
        ("round", "float32", [[0.5, -2.5, 0.49999997, 8388609]], {"rounding_method": 0}, [1, -3, 0, 8388609]),
        ("round", "float32", [[0.5, 1.5, -2.5]], {"rounding_method": 1}, [0, 2, -2]),
        ("max", "float32", [[nan, 1], [1, nan]], {}, [nan, nan]),
        ("pow", "float32", [[-inf, 4], 0.5], {}, [inf, 2]),
        ("integer_pow", "float32", [[nan, 0, inf]], {"y": 0}, [1, 1, 1]),
        ("nextafter", "float16", [[1, 0], [2, -1]], {}, [1 + 2**-10, -(2**-24)]),
        ("argmax", "float32", [[1, nan, inf, nan]], {"axes": (0,), "index_dtype": INT32}, 1),
        ("argmin", "int32", [[2, 1, 1]], {"axes": (0,), "index_dtype": INT32}, 1),
        (
            "convert_element_type",
            "float32",
            [[nan, inf, -inf, 2**31, -2.9]],
            {"new_dtype": INT32, "weak_type": False},
            [0, 2**31 - 1, -(2**31), 2**31 - 1, -2],
        ),
    ],
)
def test_special_values(name, dtype, operands, params, expected):
    for result in eagerly_and_compiled(name, *[np.array(x, dtype) for x in operands], **params):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", sorted(ANY, key=str), ids=str)
def test_every_conversion_compiles_to_what_numpy_gives(target):
    form = Form((65,), new_dtype=target, weak_type=False)
    compiled_matches_numpy(Case("convert_element_type", ANY, [form], elementwise=True))


@pytest.mark.parametrize(
    ("name", "operands", "params", "expected"),
    [
        ("max", [2.0, 2.0], {}, [0.5, 0.5]),
        ("abs", [0.0], {}, [1]),
        ("pow", [0.0, 2.0], {}, [0, 0]),
        ("pow", [0.0, 0.0], {}, [0, 0]),
        ("div", [1e200, 1e200], {}, [1e-200, -1e-200]),
        ("logaddexp", [-inf, -inf], {}, [0.5, 0.5]),
        ("stop_gradient", [3.0], {}, [0]),
        ("reduce_precision", [3.0], {"exponent_bits": 5, "mantissa_bits": 10}, [1]),
        ("reduce_max", [np.array([2.0, 1, 2])], {"axes": (0,)}, [[0.5, 0, 0.5]]),
        ("reduce_prod", [np.array([2.0, 0, 3])], {"axes": (0,)}, [[0, 6, 0]]),
    ],
)
def test_derivatives_where_differences_cannot_tell(name, operands, params, expected):
    gradients = pullback.grad(lambda xs: builtin_primitives[name].bind(*xs, **params))(operands)
    np.testing.assert_allclose(gradients, expected, rtol=1e-15)
