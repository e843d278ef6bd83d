"""The laws that every primitive obeys. Each takes a row of the table, and compiles at most once."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from primitive_examples import Example, edge_values

from pullback import jit, jvp, vjp, vmap
from pullback.core import dtypes
from pullback.core.dtypes import COMPLEX, COMPLEX128, FLOAT32, FLOAT64, INEXACT, INT32, KEY
from pullback.core.primitive import as_list
from pullback.core.values import as_array, constant
from pullback.primitives.elementwise import select
from pullback.primitives.structure import rev, transpose
from pullback.transforms.control_flow import scan

STEP = 1e-6
MEMBERS = 3


def contents(x):
    return np.asarray(x) if isinstance(x, np.ndarray | np.generic) else x.concrete("array")


def widened(x):
    return np.asarray(contents(x)).astype(complex)


def mismatches(example, actual, expected):
    case = example.case
    if expected.dtype not in INEXACT:
        return actual != expected
    info, x, y = ml_dtypes.finfo(expected.dtype), widened(actual), widened(expected)
    size = abs(y)
    if case.regrouped:
        # Terms can be this large although their sum is small. Those of 16 bits are summed in float32.
        size = size[np.isfinite(y)].max(initial=1 if expected.dtype in dtypes.HALF else 16)
    ulps = case.complex_ulps + 4 * case.ulps if example.dtype in COMPLEX else case.ulps
    close = np.isfinite(y) & (
        abs(x - y) <= ulps * np.maximum(size * float(info.eps), float(info.smallest_subnormal))
    )
    if expected.dtype in COMPLEX:
        return ~(close | (x == y) | ~np.isfinite(x) & ~np.isfinite(y))
    wrong = ~(close | (x == y) | np.isnan(x) & np.isnan(y))
    if case.signed_zeros and not case.regrouped:
        wrong |= (x == 0) & (y == 0) & (np.signbit(x.real) != np.signbit(y.real))
    return wrong


def assert_agree(example, results, expected, operands=(), note=""):
    for x, y in zip(map(contents, results), map(contents, expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), f"{example} {note}"
        with np.errstate(all="ignore"):
            wrong = np.asarray(mismatches(example, x, y))
        given = [contents(each)[wrong][:6] for each in operands if each.shape == x.shape]
        assert not wrong.any(), f"{example} {note}: got {x[wrong][:6]}, expected {y[wrong][:6]}, from {given}"


def assert_near(example, actual, expected, tolerance):
    x, y = widened(actual), widened(expected)
    assert x.shape == y.shape, str(example)
    np.testing.assert_allclose(x, y, 0, tolerance * abs(y).max(initial=1), False, str(example))


def compiled_together(functions, arguments):
    return jit(lambda arguments: [f(*each) for f, each in zip(functions, arguments)])(arguments)


def stacked(arrays, axis=0):
    return constant(np.stack([contents(x) for x in arrays], axis), arrays[0].dtype)


def type_rule_matches_result(case):
    primitive = case.primitive
    for example in case.examples():
        operands = example.operands()
        avals = as_list(primitive, primitive.result_type(*[x.aval for x in operands], **example.params))
        for aval, x in zip(avals, example(*operands), strict=True):
            assert x.aval is aval, str(example)
            assert (contents(x).shape, contents(x).dtype) == (aval.shape, dtypes.storage_dtype(aval.dtype))
    # This keeps the row honest: it must list every dtype that the primitive takes.
    for dtype in (dtypes.ANY | {KEY}) - case.dtypes:
        example = Example(case, case.forms[0], dtype)
        with pytest.raises(TypeError, match="dtype|convert|negative powers"):
            example(*example.operands())


def eager_matches_numpy(case):
    """Where the oracle is the eager path itself, what is left is that it repeats and spares its operands."""
    for example in case.examples():
        operands = example.operands_with_edges()
        before = [contents(x).tobytes() for x in operands]
        assert_agree(example, example(*operands), example.expected(operands), operands)
        assert [contents(x).tobytes() for x in operands] == before, f"{example} wrote to an operand"


def compiled_matches_numpy(case):
    examples = case.examples()
    arguments = [example.operands_with_edges() for example in examples]
    for example, operands, results in zip(examples, arguments, compiled_together(examples, arguments)):
        assert_agree(example, results, example.expected(operands), operands)


def folded_matches_numpy(case):
    """The compiler rewrites an operation with a constant operand, and must keep its special cases."""
    checks = []
    for example in case.in_every_dtype({FLOAT32, INT32}) or case.in_every_dtype()[:1]:
        operands = example.operands()
        if case.elementwise and len(operands) == len(example.data_positions) <= 2:
            edges = edge_values(example.dtype, extreme=False)
            for at, edge in product(range(len(operands)), edges):
                values = [np.array(edge) if position == at else edges for position in range(len(operands))]
                checks.append((example, example.arrays(values), {at}))
        else:
            checks.append((example, operands, {at for at, x in enumerate(operands) if at or not x.ndim}))

    def closed_over(example, operands, fixed):
        return lambda *xs: example(*[operands[at] if at in fixed else x for at, x in enumerate(xs)])

    outcomes = compiled_together([closed_over(*check) for check in checks], [check[1] for check in checks])
    for (example, operands, fixed), results in zip(checks, outcomes):
        constants = [contents(operands[at]) for at in fixed if not operands[at].ndim]
        assert_agree(example, results, example.expected(operands), operands, f"and constants {constants}")


def turned(x):
    """A view that moves every element, and is its own inverse."""
    return transpose(rev(x, range(x.ndim)), range(x.ndim)[::-1])


def fused_matches_unfused(case):
    def surrounded(example):
        def function(flag, first, second):
            results = example(*[turned(select(flag, x, y)) for x, y in zip(first, second)])
            return [select(flag, turned(x), rev(turned(x), range(x.ndim))) for x in results]

        return function

    examples = case.in_every_form()
    functions = [surrounded(example) for example in examples]
    arguments = [
        (as_array(True), *[[turned(x) for x in example.operands(seed)] for seed in (0, 1)])
        for example in examples
    ]
    for example, f, each, results in zip(
        examples, functions, arguments, compiled_together(functions, arguments)
    ):
        assert_agree(example, results, f(*each))


def vmap_matches_python_loop(case):
    rng = np.random.default_rng(0)
    for example in case.in_every_form():
        members = [example.operands(seed) for seed in range(MEMBERS)]
        for mapped in list(product([False, True], repeat=len(members[0])))[1:]:
            calls = [
                [x if on else shared for x, shared, on in zip(each, members[0], mapped)] for each in members
            ]
            expected = [stacked(column) for column in zip(*[example(*call) for call in calls])]
            for choose in (lambda x: 0, lambda x: x.ndim, lambda x: int(rng.integers(x.ndim + 1))):
                axes = [choose(x) if on else None for x, on in zip(members[0], mapped)]
                batch = [xs[0] if at is None else stacked(xs, at) for xs, at in zip(zip(*calls), axes)]
                assert_agree(example, vmap(example, tuple(axes))(*batch), expected, note=f"over axes {axes}")
            empty = [
                x if at is None else constant(contents(x).take([], at), x.dtype) for x, at in zip(batch, axes)
            ]
            nothing = [contents(x)[:0] for x in expected]
            assert_agree(example, vmap(example, tuple(axes))(*empty), nothing, note=f"over empty axes {axes}")


def scan_matches_python_loop(case):
    """Each operand in turn is the same at every step, where the compiler may hoist work out of the loop."""
    example = Example(case, case.forms[0], case.main_dtype)
    steps = [example.operands(seed) for seed in range(MEMBERS)]
    choices = [None, *range(min(len(steps[0]), 2))]

    def looped(fixed):
        def function(invariants, sequences, start):
            def step(previous, xs):
                results = example(*[invariants[at] if at == fixed else x for at, x in enumerate(xs)])
                return results, previous

            return scan(step, start, sequences, length=MEMBERS)

        return function

    start = example(*example.operands(MEMBERS))
    arguments = steps[0], [stacked(column) for column in zip(*steps)], start
    for fixed, (last, earlier) in zip(
        choices, compiled_together(map(looped, choices), [arguments] * len(choices))
    ):
        history = [example(*[steps[0][at] if at == fixed else x for at, x in enumerate(xs)]) for xs in steps]
        assert_agree(example, last, history[-1], note=f"with operand {fixed} fixed")
        assert_agree(example, earlier, [stacked(column) for column in zip(start, *history[:-1])])


def noise(arrays, seed):
    """Tangents or cotangents for `arrays`."""
    rng = np.random.default_rng(seed)
    values = [
        rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype in COMPLEX else 0)
        for x in arrays
    ]
    return [constant(value, x.dtype) for value, x in zip(values, arrays)]


def partial_functions(examples):
    """Each example as a function of all its data and of each part alone, so that symbolic zeros occur."""
    for example in examples:
        operands, positions = example.operands(), example.data_positions
        subsets = [positions, *[[at] for at in positions if len(positions) > 1]]
        for chosen in subsets:

            def function(*xs, example=example, operands=operands, chosen=chosen):
                given = dict(zip(chosen, xs))
                return example(*[given.get(at, x) for at, x in enumerate(operands)])

            yield example, function, [operands[at] for at in chosen]


def in_double_precision(case):
    return [e for dtype in (FLOAT64, COMPLEX128) if dtype in case.dtypes for e in case.in_every_form(dtype)]


def differences(function, primals, tangents):
    ahead, behind = (function(*[x + step * dx for x, dx in zip(primals, tangents)]) for step in (STEP, -STEP))
    return [(widened(a) - widened(b)) / (2 * STEP) for a, b in zip(ahead, behind)]


def jvp_matches_differences(case):
    for example, function, primals in partial_functions(in_double_precision(case)):
        tangents = noise(primals, 1)
        results, slopes = jvp(function, primals, tangents)
        assert_agree(example, results, function(*primals))
        for x, slope, estimate in zip(results, slopes, differences(function, primals, tangents), strict=True):
            assert (slope.shape, slope.dtype) == (x.shape, dtypes.tangent_dtype(x.dtype)), str(example)
            if x.dtype in (FLOAT64, COMPLEX128):
                assert_near(example, slope, estimate, 1e-6)


def vjp_is_adjoint_of_jvp(case):
    for example, function, primals in partial_functions(
        case.in_every_dtype(INEXACT) + in_double_precision(case)
    ):
        tangents = noise(primals, 1)
        results, slopes = jvp(function, primals, tangents)
        if results[0].dtype not in INEXACT:
            continue
        cotangents = noise(results, 2)
        pulled = vjp(function, *primals)[1](cotangents)
        assert [(x.shape, x.dtype) for x in pulled] == [(x.shape, x.dtype) for x in primals], str(example)
        forward, backward = (
            np.concatenate([(widened(x) * widened(y)).ravel() for x, y in pairs])
            for pairs in (zip(slopes, cotangents), zip(tangents, pulled))
        )
        epsilon = max(1e-13, *[float(ml_dtypes.finfo(x.dtype).eps) for x in (*primals, *results)])
        scale = max(np.linalg.norm(forward), np.linalg.norm(backward))
        assert abs(forward.sum().real - backward.sum().real) <= 8 * epsilon * scale, str(example)


def second_derivatives_agree(case):
    """Forward over reverse, reverse over reverse and differences of the gradient give one Hessian."""
    for example, function, primals in partial_functions(in_double_precision(case)):
        results = function(*primals)
        if results[0].dtype not in (FLOAT64, COMPLEX128):
            continue
        weights, direction = noise(results, 2), noise(primals, 1)

        def gradient(*xs, function=function, weights=weights):
            # Weights that depend on the results make the transpose rules differentiate too.
            results, pull_back = vjp(function, *xs)
            return list(pull_back([weight * (1 + x) for weight, x in zip(weights, results)]))

        forward = jvp(gradient, primals, direction)[1]
        backward = vjp(gradient, *primals)[1](direction)
        for x, y, estimate in zip(forward, backward, differences(gradient, primals, direction), strict=True):
            assert_near(example, x, estimate, 1e-5)
            assert_near(example, y, x, 1e-10)


DERIVATIVE_LAWS = [jvp_matches_differences, vjp_is_adjoint_of_jvp, second_derivatives_agree]
LAWS = [
    type_rule_matches_result,
    eager_matches_numpy,
    compiled_matches_numpy,
    folded_matches_numpy,
    fused_matches_unfused,
    vmap_matches_python_loop,
    *DERIVATIVE_LAWS,
    scan_matches_python_loop,
]
