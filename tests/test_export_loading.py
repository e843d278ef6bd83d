"""A file opens as a well-typed function or gets a clear error, whatever its bytes."""

import random

import numpy as np
import pytest
from export_files import HEADER, mutated, put_together, stored, taken_apart

import pullback
from pullback import export, lax
from pullback.core.jaxpr import check_jaxpr

MODEL = stored("model")


def assert_refused(blob, cause=""):
    with pytest.raises(ValueError, match=f"^deserialize: the file cannot be loaded: .*{cause}"):
        export.deserialize(blob)


def parts_of(function, shape="n"):
    spec = pullback.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
    return taken_apart(export.export(pullback.jit(function))(spec).serialize())


def test_every_truncation_and_every_changed_byte_is_noticed():
    for at in range(len(MODEL)):
        assert_refused(MODEL[:at])
        assert_refused(MODEL[:at] + bytes([MODEL[at] ^ 1 << at % 8]) + MODEL[at + 1 :])


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (b"", "does not start as a function that pullback stored"),
        (b"\x80\x04N.", "does not start as a function that pullback stored"),
        (MODEL[:20], "damaged: it ends within its header"),
        (MODEL + b"\n", f"damaged: it has {len(MODEL) + 1} bytes"),
        (MODEL[:-1] + bytes([MODEL[-1] ^ 1]), "damaged: its checksum"),
        (put_together(b"a format to come", version=2), "version 2.*up to 1. Upgrade pullback"),
        (put_together(*taken_apart(MODEL), version=0), "never had a version 0"),
        (HEADER.pack(MODEL[:8], 1, 2**26 + 1, 0), "too large: its structure"),
        (HEADER.pack(MODEL[:8], 1, 2, 2**36 + 1), "too large: its array data"),
        (put_together(b"[" * 100_000), "nests 100000 deep, and the limit is 200"),
        (put_together(b'["\\\\",' * 201), "nests 201 deep"),
        (put_together(['"' + "[" * 300]), "no object with exactly the keys"),
        (put_together(b""), "not JSON"),
        (put_together(b"{"), "not JSON"),
        (put_together(b"9" * 5000), "not JSON"),
        (put_together('"é"'.encode()), "not JSON in ASCII"),
        (put_together({}), "no object with exactly the keys"),
        (put_together(taken_apart(MODEL)[0], b""), "need more bytes"),
        (put_together(taken_apart(MODEL)[0], taken_apart(MODEL)[1] + b"\0"), "belong to no array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_container(blob, cause):
    assert_refused(blob, cause)


EQUATION = "programs", 0, "equations", 0


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ((*EQUATION, 0), "pure_callback", "no such primitive"),
        ((*EQUATION, 0), "os.system", "no such primitive"),
        ((*EQUATION, 0), "add", "needs 2 operands, but has 1"),
        ((*EQUATION, 0), "is_finite", r"gives \['bool\[n\]'\], not \['float32\[n\]'\]"),
        ((*EQUATION, 1), [1], "a value that does not come before"),
        ((*EQUATION, 2), {"impl": "print"}, "exactly the keys"),
        (EQUATION, ["jit", [0], {"jaxpr": 0, "name": "self"}, [0]], "a program that does not come before"),
        (EQUATION, ["rev", [0], {"dimensions": [1]}, [0]], "not distinct axes"),
        (("types", 0, 0), "object", "no dtype"),
        (("types", 0, 1), [2**21, 2**21], "too large"),
        (("types", 0, 1), [-1], "negative size"),
        (("types", 0, 1), [1] * 65, "at most 64"),
        (("types", 0, 1), ["n.__class__"], "cannot be read"),
        (("name",), "\x1b[2J", "no name"),
        (("functions",), [], "holds no function"),
        (("in_tree",), None, "no pair of positional and keyword arguments"),
        (("out_tree",), {"node": "list", "children": []}, "a leaf for each"),
        (
            ("out_tree",),
            {"node": "registered", "name": "os.stat", "data": "", "children": []},
            "unregistered",
        ),
        (
            ("out_tree",),
            {"node": "registered", "name": "tests.Point", "data": b"y,x".hex(), "children": [None, None]},
            "stored with the fields b'y,x'",
        ),
    ],
)
def test_bad_structure_with_a_good_checksum(path, value, cause):
    node = structure = parts_of(lax.sin)[0]
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    assert_refused(put_together(structure), cause)


@pytest.mark.parametrize(
    ("depth", "calls", "cause"), [(64, 1, "nest deeper than the limit of 64"), (30, 2, "10000000 equations")]
)
def test_calls_that_expand_too_far(depth, calls, cause):
    structure = parts_of(lax.sin)[0]
    for inner in range(depth):
        equations = [["jit", [at], {"jaxpr": inner, "name": "f"}, [0]] for at in range(calls)]
        structure["programs"].append(structure["programs"][0] | {"equations": equations})
    assert_refused(put_together(structure), cause)


def test_a_function_that_would_not_load_is_not_stored():
    def nested(x):
        for _ in range(120):
            x = [x]
        return x

    with pytest.raises(ValueError, match="serialize: nested cannot be stored: its structure nests"):
        parts_of(nested)


def test_sizes_are_checked_again_at_each_call():
    function = export.deserialize(put_together(*parts_of(lambda x: lax.broadcast(x, x.shape * 2).sum())))
    assert function.call(np.ones(3, np.float32)) == 27
    with pytest.raises(ValueError, match="more than 1099511627776 elements"):
        function.call(np.ones(2**14, np.float32))


@pytest.mark.parametrize("name", ["model", "programs", "loops", "matrices"])
def test_mutated_structure_is_well_typed_or_refused(name):
    rng, blob, opened = random.Random(name), stored(name), 0
    for _ in range(200):
        try:
            function = export.deserialize(mutated(blob, rng))
        except ValueError as error:
            assert str(error).startswith("deserialize: the file cannot be loaded: ")
            continue
        check_jaxpr(function._jaxpr)
        opened += 1
    assert 10 < opened < 150
