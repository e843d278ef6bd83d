"""Files that an earlier release wrote must open and give the same results. None of them may be replaced."""

import gc
import importlib
import pkgutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from export_files import FOLDER, Layer, Point, catalogue_text, stored, stored_arrays, taken_apart
from primitive_cases import CASES

import pullback
from pullback import export
from pullback.core.jaxpr import check_jaxpr
from pullback.core.primitive import Primitive
from pullback.export.catalogue import CATALOGUE, lookup

TABLES = ["elementwise", "structure", "matrices", "special", "programs", "loops"]


def results_of(name):
    exported = export.deserialize(stored(name))
    with pullback.enable_x64(True):  # Some indices have 64 bits.
        leaves = list(map(pullback.numpy.asarray, stored_arrays(name, "arguments", exported.in_avals)))
    args, kwargs = exported.in_tree.unflatten(leaves)
    check_jaxpr(pullback.make_jaxpr(exported.call)(*args, **kwargs))
    expected = stored_arrays(name, "results", exported.out_avals)
    return pullback.tree.leaves(exported.call(*args, **kwargs)), expected


@pytest.mark.parametrize("name", TABLES)
def test_stored_function_agrees_with_numpy_whatever_the_width(name):
    with pullback.enable_x64(False):
        results, expected = results_of(name)
    with pullback.enable_x64(True):
        wide, _ = results_of(name)
    for position, (x, y, other) in enumerate(zip(results, expected, wide, strict=True)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(x.dtype.name, 2e-5 * (x.dtype.kind in "fc"))
        x, y, other = (np.asarray(each).astype(complex) for each in (x, y, other))
        np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=f"result {position}")
        np.testing.assert_array_equal(x, other, err_msg=f"result {position}")


def test_stored_function_in_64_bits():
    with pullback.enable_x64(True):
        results, expected = results_of("wide")
    assert [x.dtype.name for x in results] == ["float64", "int64", "uint64", "float64", "complex128"]
    for x, y in zip(results, expected, strict=True):
        np.testing.assert_allclose(x, y, 1e-15)
    with pytest.raises(ValueError, match="exported with 64-bit types.*jax_enable_x64"):
        export.deserialize(stored("wide")).call([np.ones(2)])


@pytest.mark.parametrize("rows", [4, 6, 20])
def test_stored_model(rows):
    model, rng = export.deserialize(stored("model")), np.random.default_rng(rows)
    weights, x = (rng.normal(size=shape).astype(np.float32) for shape in [(3, 3), (rows, 3)])
    point, nothing, (constants, key, tangent) = model.call(Layer(weights, "dense"), {"x": x}, scale=1.5)
    hidden = np.maximum(x @ weights, 0) * 1.5
    assert type(point) is Point and nothing is None and model.fun_name == "model"
    np.testing.assert_allclose(point.x, np.diff(hidden[::2] + hidden[1::2], axis=0), atol=1e-5)
    np.testing.assert_allclose(point.y, hidden.mean(0), atol=1e-5)
    names = "bool int8 int16 int32 uint8 uint16 uint32 float16 float32 complex64".split()
    for constant, dtype in zip(constants, [*names, ml_dtypes.bfloat16], strict=True):
        np.testing.assert_array_equal(constant, np.arange(3).astype(dtype), strict=True)
    assert pullback.random.key_data(key).tolist() == [0, 7]
    assert (tangent.shape, tangent.dtype) == ((2,), pullback.float0)
    gradient = pullback.grad(lambda layer: model.call(layer, {"x": x}, scale=1.5)[0].y.sum())
    np.testing.assert_allclose(
        gradient(Layer(weights, "dense")).weights, x.T @ (x @ weights > 0) * 1.5 / rows, atol=1e-5
    )


@pytest.mark.parametrize(("rows", "cause"), [(2, "n >= 2"), (22, r"n\*n <= 100"), (5, "no whole n")])
def test_stored_model_keeps_its_constraints(rows, cause):
    layer, x = Layer(np.eye(3), "dense"), np.ones((rows, 3))
    with pytest.raises(ValueError, match=cause):
        export.deserialize(stored("model")).call(layer, {"x": x}, scale=1.0)


def test_a_fresh_process_calls_a_stored_function(tmp_path):
    def secret(x):
        return {"total": pullback.scipy.special.dawsn(x).sum(1), "size": x.shape[0] * pullback.numpy.ones(())}

    spec = pullback.ShapeDtypeStruct(export.symbolic_shape("n, 2"), np.float32)
    (tmp_path / "f.pullback").write_bytes(export.export(pullback.jit(secret))(spec).serialize())
    program = """
import pathlib, jax, numpy as np, scipy.special
f = jax.export.deserialize(pathlib.Path("f.pullback").read_bytes())
for n in 1, 7:
    x = np.arange(2.0 * n).reshape(n, 2)
    np.testing.assert_allclose(f.call(x)["total"], scipy.special.dawsn(x).sum(1), 1e-5)
    print(f.call(x)["size"], jax.core.max_dim(f.in_avals[0].shape[0], 1))
"""
    (tmp_path / "main.py").write_text(program)
    done = subprocess.run(
        [sys.executable, "-m", "pullback", "main.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1.0", "n", "7.0", "n"], done.stderr


def test_the_primitives_of_version_1_are_unchanged():
    """If this fails, keep the old row and translate it on loading. A new primitive needs a new version."""
    assert catalogue_text() == (FOLDER / "version1-primitives.txt").read_text()


def test_the_stored_files_use_every_primitive():
    programs = [each for name in [*TABLES, "model"] for each in taken_apart(stored(name))[0]["programs"]]
    assert {equation[0] for program in programs for equation in program["equations"]} >= set(CATALOGUE)


def test_every_primitive_is_stored_or_accounted_for():
    for module in pkgutil.walk_packages(pullback.__path__, "pullback."):
        if not module.name.startswith(("pullback.__main__", "pullback.compat")):
            importlib.import_module(module.name)
    own = [x for x in gc.get_objects() if issubclass(type(x), Primitive) and type(x) is not Primitive]
    others = {x.name for x in own if type(x).__module__.startswith("pullback.") and not lookup(x.name)}
    replaced = {"custom_jvp_call", "custom_vjp_call", "new_stack", "stand_in"}
    never_recorded = {"closed_call", "lapack", "polymorphic_call"}
    refused = {"pure_callback", "io_callback", "debug_callback", "check", "check_elements", "custom_lin"}
    collectives = {"all_gather", "all_to_all", "axis_index", "pmax", "pmin", "ppermute", "psum"}
    of_meshes = {"invariant", "psum_invariant", "pvary", "rank_call", "shard_map"}
    assert others == replaced | never_recorded | refused | collectives | of_meshes


@pytest.mark.parametrize("case", [case for case in CASES if lookup(case.name)], ids=str)
def test_every_form_of_a_primitive_comes_back_as_it_went(case):
    with pullback.enable_x64(True):
        examples = case.examples()
        arguments = [example.operands() for example in examples]
        function = pullback.jit(lambda arguments: [f(*xs) for f, xs in zip(examples, arguments)])
        exported = export.export(function)(arguments)
        before = pullback.make_jaxpr(exported.call)(arguments)
        after = pullback.make_jaxpr(export.deserialize(exported.serialize()).call)(arguments)
    pairs = zip(before.eqns[0].params["jaxpr"].eqns, after.eqns[0].params["jaxpr"].eqns, strict=True)
    for old, new in pairs:
        assert (old.primitive, old.params) == (new.primitive, new.params)
        assert [var.aval for var in old.outvars] == [var.aval for var in new.outvars]
