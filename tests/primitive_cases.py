"""The table of primitives: one row for each, which `test_primitives.py` holds to every law."""

import numpy as np
from laws import DERIVATIVE_LAWS
from linalg_cases import LINEAR_ALGEBRA
from ordering_cases import ORDERING
from primitive_examples import Case, Form, Operand
from primitive_references import exactly_fused, integers, rounded_to_half, signed
from scipy import special

from pullback.core import dtypes
from pullback.core.dtypes import ANY, BOOLEAN, COMPLEX, FLOATING, INEXACT, INTEGER, KEY, NUMBER, REAL, SIGNED
from pullback.primitives.addressing import (
    CLIP,
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
)
from pullback.primitives.convolution import ConvDimensionNumbers
from pullback.primitives.scatter import scatter_params
from pullback.primitives.windows import Window

STORED = ANY | {KEY}
BITS = INTEGER | BOOLEAN
NO_FLOATS = {law.__name__: "no operand is a float" for law in DERIVATIVE_LAWS}
NO_OPERANDS = NO_FLOATS | {"vmap_matches_python_loop": "there is no operand to map over"}
# A vector holds 16 floats or 64 bytes at most, so 17 and 65 leave one element over at every width.
SHAPES = [(65,), (), (0, 3), (3, 17)]


def exempt(reason, *laws):
    return dict.fromkeys(laws, reason)


def elementwise(name, accepted, *ranges, variants=({},), **options):
    """A row with an operand for each range, and a form for each shape and each variant of the params."""
    shapes = [[shape] * len(ranges) for shape in SHAPES]
    if len(ranges) > 1:
        shapes += [[(3, 1), (1, 17), (), (3, 17)], [(), (17,), (17,), ()]]
    pairs = [(each, variants[0]) for each in shapes] + [(shapes[0], params) for params in variants[1:]]
    forms = [Form(*[Operand(s, *span) for s, span in zip(each, ranges)], **params) for each, params in pairs]
    if not accepted & INEXACT:
        options["exempt"] = NO_FLOATS
    return Case(name, frozenset(accepted), forms, elementwise=True, **options)


def indices(shape, low, high, dtype=np.int32):
    return Operand(shape, low, high, dtype)


ALL, POSITIVE, UNIT = (-4, 4), (0.2, 6), (-0.9, 0.9)
ARITHMETIC = [
    *[elementwise(name, NUMBER, ALL, ALL) for name in ("add", "add_any", "sub")],
    elementwise("mul", NUMBER, ALL, ALL, complex_ulps=2),
    elementwise("div", NUMBER, ALL, POSITIVE, complex_ulps=2),
    elementwise("rem", REAL, (-20, 20), POSITIVE),
    elementwise("fma", FLOATING, ALL, ALL, ALL, reference=exactly_fused),
    elementwise("neg", NUMBER, ALL),
    elementwise("abs", SIGNED | INEXACT, ALL, complex_ulps=2),
    elementwise("sign", NUMBER, ALL, complex_ulps=2),
    elementwise("square", NUMBER, ALL, complex_ulps=2),
    elementwise(
        "integer_pow", NUMBER, POSITIVE, variants=[{"y": y} for y in (3, 0, 1, 2, 6, -1, -3)], ulps=4
    ),
    *[elementwise(name, ANY, ALL, ALL, signed_zeros=False) for name in ("max", "min")],
    elementwise("clamp", REAL, (-4, 1), ALL, (-1, 4), signed_zeros=False),
    *[elementwise(name, FLOATING, ALL) for name in ("floor", "ceil", "is_finite")],
    elementwise("round", FLOATING, ALL, variants=[{"rounding_method": method} for method in (0, 1)]),
    *[elementwise(name, STORED, ALL, ALL) for name in ("eq", "ne")],
    *[elementwise(name, ANY, ALL, ALL) for name in ("lt", "le", "gt", "ge")],
    *[elementwise(name, COMPLEX, ALL) for name in ("real", "imag", "conj")],
    elementwise("complex", {dtypes.FLOAT32, dtypes.FLOAT64}, ALL, ALL),
    elementwise(
        "reduce_precision",
        FLOATING,
        ALL,
        variants=[{"exponent_bits": 5, "mantissa_bits": 10}, {"exponent_bits": 8, "mantissa_bits": 7}],
        reference=rounded_to_half,
        exempt={law.__name__: "the tangent is rounded, so it is not linear" for law in DERIVATIVE_LAWS},
    ),
]

BITWISE = [
    elementwise("not", BITS, ALL),
    *[elementwise(name, BITS, ALL, ALL) for name in ("and", "or", "xor")],
    *[
        elementwise(name, INTEGER, *[ALL] * (function.__code__.co_argcount - 1), reference=integers(function))
        for name, function in {
            "shift_left": lambda bits, x, y: x << min(y % 2**bits, bits),
            "shift_right_logical": lambda bits, x, y: x % 2**bits >> y % 2**bits,
            "shift_right_arithmetic": lambda bits, x, y: signed(bits, x) >> y % 2**bits,
            "population_count": lambda bits, x: (x % 2**bits).bit_count(),
            "clz": lambda bits, x: bits - (x % 2**bits).bit_length(),
        }.items()
    ],
    elementwise("threefry2x32", {dtypes.UINT32}, *[ALL] * 4),
    elementwise(
        "threefry_word",
        {dtypes.UINT32},
        *[ALL] * 4,
        variants=[{"dtype": dtypes.UINT32}, {"dtype": dtypes.UINT64}],
    ),
]

# The bound of 3.5 ULP, and half a unit more for rounding the oracle's result.
ELEMENTARY = [
    *[
        elementwise(name, accepted, span, ulps=4)
        for names, accepted, span in [
            ("exp exp2 sin cos atan sinh cosh tanh asinh", INEXACT, ALL),
            ("sqrt rsqrt log log2", INEXACT, POSITIVE),
            ("tan asin acos atanh", INEXACT, UNIT),
            ("acosh", INEXACT, (1.1, 9)),
            ("logistic", INEXACT, ALL),
            ("cbrt log10", FLOATING, POSITIVE),
            ("erf erfc", FLOATING, ALL),
            ("erf_inv", FLOATING, UNIT),
        ]
        for name in names.split()
    ],
    elementwise("expm1", INEXACT, ALL, ulps=4, reference=special.expm1),
    elementwise("log1p", INEXACT, POSITIVE, ulps=4, reference=special.log1p),
    elementwise("pow", INEXACT, POSITIVE, (-2, 2), ulps=4),
    # For complex numbers the oracle is a logarithm, which cancels near zero.
    elementwise("atan2", INEXACT, ALL, POSITIVE, ulps=4, complex_edges=False),
    elementwise("logaddexp", FLOATING, POSITIVE, ALL, ulps=4, regrouped=True),
    elementwise("nextafter", FLOATING, ALL, ALL),
]


def looped(name, *ranges, **options):
    """Each shape and dtype compiles loops, so there is one form. `test_special.py` has the others."""
    form = Form(*[Operand((65,), *span) for span in ranges])
    return Case(name, FLOATING, [form], ulps=64, regrouped=True, elementwise=True, **options)


SPECIAL = [
    elementwise("erfcx", FLOATING, (-2, 12), ulps=16),
    # SciPy's zeros have no consistent sign.
    *[
        elementwise(name, FLOATING, ALL, ulps=16, signed_zeros=False)
        for name in ("ndtr", "log_ndtr", "bessel_i0e", "bessel_i1e")
    ],
    elementwise("erfc_inv", FLOATING, (0.05, 1.95), ulps=8, signed_zeros=False),
    *[elementwise(name, FLOATING, POSITIVE, ulps=8, regrouped=True) for name in ("lgamma", "digamma")],
    *[looped(name, POSITIVE, POSITIVE) for name in ("igamma", "igammac")],
    looped(
        "igamma_grad_a",
        POSITIVE,
        POSITIVE,
        exempt=exempt(
            "SciPy lacks it; the derivative laws of igamma check its values",
            "eager_matches_numpy",
            "compiled_matches_numpy",
            "folded_matches_numpy",
        )
        | exempt("third derivatives of loops take long to compile", "second_derivatives_agree"),
    ),
    looped("zeta", (1.5, 4), (0.5, 6)),
    looped("regularized_incomplete_beta", POSITIVE, POSITIVE, (0.05, 0.95)),
    looped(
        "polygamma",
        (2, 2),
        POSITIVE,
        exempt={law.__name__: "the order must stay whole" for law in DERIVATIVE_LAWS},
    ),
]


def conversions():
    """Each dtype becomes int16, and float32 becomes each dtype. `test_primitives.py` has the other pairs."""
    targets = [dtypes.INT16, *sorted(ANY - {dtypes.INT16}, key=str)]
    return [{"new_dtype": dtype, "weak_type": False} for dtype in targets]


def same_dtype(dtype):
    return dtype


def selection(shape, *cases, dtype=np.int32):
    return Form(indices(shape, -1, len(cases), dtype), *cases)


def sliced(shape, *spans):
    starts, limits, strides = zip(*spans) if spans else ((), (), None)
    return Form(shape, start_indices=starts, limit_indices=limits, strides=strides)


def padded(shape, *padding):
    return Form(shape, (), padding_config=padding)


MOVES = [
    elementwise("copy", STORED, ALL),
    elementwise("name", STORED, ALL, variants=[{"name": "activations"}]),
    elementwise(
        "stop_gradient",
        STORED,
        ALL,
        exempt=exempt("its derivative is zero by design", "jvp_matches_differences"),
    ),
    elementwise("convert_element_type", ANY, (-200, 200), variants=conversions()),
    Case(
        "bitcast_convert_type",
        REAL | {KEY},
        [
            Form((17,), new_dtype=dtypes.UINT8),
            Form((), new_dtype=dtypes.INT32),
            Form((0, 3), new_dtype=dtypes.UINT16),
            Form((3, 17), new_dtype=dtypes.INT32),
            Form((17, 2), new_dtype=dtypes.UINT64),
        ],
        exempt={law.__name__: "bits have no derivative" for law in DERIVATIVE_LAWS},
    ),
    Case(
        "select_n",
        STORED,
        [
            selection((65,), (65,), (65,), dtype=bool),
            selection((), (), (), dtype=bool),
            selection((0, 3), (0, 3), (0, 3), dtype=bool),
            selection((), (3, 17), (3, 17), dtype=bool),
            selection((3, 1), (), (1, 17), dtype=bool),
            selection((3, 17), (3, 17), (3, 17), (3, 17)),
            selection((17,), (17,), dtype=np.int8),
        ],
    ),
    Case(
        "broadcast_in_dim",
        STORED,
        [
            Form(own, shape=shape, broadcast_dimensions=axes)
            for own, shape, axes in [
                ((3, 1), (3, 2, 17), (0, 2)),
                ((), (17,), ()),
                ((), (), ()),
                ((1,), (3, 0), (1,)),
                ((17,), (3, 17), (1,)),
                ((2, 3, 4), (3, 4, 2, 2), (2, 0, 1)),
            ]
        ],
    ),
    Case(
        "reshape",
        STORED,
        [
            Form(shape, new_sizes=new, dimensions=None)
            for shape, new in [
                ((3, 17), (17, 3)),
                ((), (1, 1)),
                ((1,), ()),
                ((0, 3), (2, 0)),
                ((2, 3, 4), (6, 2, 2)),
            ]
        ],
    ),
    Case(
        "squeeze",
        STORED,
        [
            Form(shape, dimensions=axes)
            for shape, axes in [((3, 1, 17), (1,)), ((1, 1), (0, 1)), ((0, 1), (1,))]
        ],
    ),
    Case(
        "transpose",
        STORED,
        [
            Form(shape, permutation=order)
            for shape, order in [((5, 17), (1, 0)), ((), ()), ((0, 3), (1, 0)), ((2, 17, 3), (1, 2, 0))]
        ],
    ),
    Case(
        "rev",
        STORED,
        [
            Form(shape, dimensions=axes)
            for shape, axes in [((65,), (0,)), ((), ()), ((0, 3), (0, 1)), ((3, 2, 17), (0, 2))]
        ],
    ),
    Case(
        "iota",
        NUMBER,
        [
            Form(dtype=same_dtype, shape=shape, dimension=axis)
            for shape, axis in [((65,), 0), ((0, 3), 1), ((1,), 0), ((3, 17), 0), ((2, 17, 3), 1)]
        ],
        exempt=NO_OPERANDS,
    ),
    Case(
        "dim_as_value",
        NUMBER,
        [
            Form(dim=size, dtype=same_dtype, weak_type=weak)
            for size, weak in [(65, False), (0, False), (-3, True), (2_000_000_000, True)]
        ],
        exempt=NO_OPERANDS,
    ),
    Case(
        "slice",
        STORED,
        [
            sliced((4, 37), (1, 4, 1), (2, 36, 2)),
            sliced(()),
            sliced((3, 5), (2, 2, 2), (0, 5, 1)),
            sliced((0,), (0, 0, 1)),
            sliced((20, 5), (1, 18, 1), (4, 5, 3)),
            Form((19,), start_indices=(2,), limit_indices=(19,), strides=None),
        ],
    ),
    Case(
        "pad",
        STORED,
        [
            padded((3, 17), (1, 0, 1), (2, 3, 0)),
            padded(()),
            padded((0, 3), (1, 2, 2), (0, 0, 0)),
            padded((17,), (-2, 3, 2)),
            padded((3, 17), (-1, -1, 0), (3, -5, 1)),
            padded((4,), (-6, 5, 0)),
            padded((4,), (5, -6, 0)),
            padded((4,), (-1, -3, 0)),
        ],
    ),
    Case(
        "concatenate",
        STORED,
        [
            Form((3, 17), (3, 2), dimension=1),
            Form((17,), dimension=0),
            Form((0, 3), (0, 2), dimension=1),
            Form((1, 17), (0, 17), (2, 17), dimension=0),
            Form((17, 1), (17, 1), (17, 1), dimension=1),
        ],
    ),
]


def reduction(name, accepted, span=ALL, empty=True, long=False, **options):
    shapes = [((3, 65), (1,)), ((), ()), ((17,), (0,)), ((0, 3), (1,)), ((5, 17), (0,)), ((3, 4, 5), (0, 2))]
    shapes += [((3, 17), ()), ((2, 1, 3), (1,))] + [((0, 3), (0,))] * empty
    # Long reductions are cut into blocks, in a way that depends on which axis goes.
    shapes += [((20_011,), (0,)), ((521, 65), (0,)), ((11_003, 3), (0,))] * long
    if not accepted & INEXACT:
        options["exempt"] = NO_FLOATS
    return Case(name, accepted, [Form(Operand(shape, *span), axes=axes) for shape, axes in shapes], **options)


def running(name, accepted, span=ALL, long=False, **options):
    shapes = [((3, 17), 1, False), ((65,), 0, True), ((1,), 0, False), ((0, 3), 0, False), ((5, 17), 0, True)]
    shapes += [((4099,), 0, True)] * long
    forms = [Form(Operand(shape, *span), axis=axis, reverse=reverse) for shape, axis, reverse in shapes]
    return Case(name, accepted, forms, **options)


def position_of_extreme(name):
    shapes = [
        ((3, 65), 1, dtypes.INT32),
        ((1,), 0, dtypes.INT64),
        ((0, 3), 1, dtypes.INT32),
        ((5, 17), 0, dtypes.UINT8),
    ]
    return Case(
        name, REAL | BOOLEAN, [Form(shape, axes=(axis,), index_dtype=dtype) for shape, axis, dtype in shapes]
    )


def dot(left, right, contracting, batch=((), ()), dtype=None):
    return Form(
        left, right, dimension_numbers=(contracting, batch), precision=None, preferred_element_type=dtype
    )


def wider(dtype):
    return dtypes.FLOAT64 if dtype in FLOATING else dtype


NEAR_ONE = 0.7, 1.3
SUMMED = {"ulps": 4, "regrouped": True}
ACCUMULATED = {"ulps": 16, "regrouped": True}
REDUCTIONS = [
    reduction("reduce_sum", NUMBER, long=True, **ACCUMULATED),
    reduction("reduce_prod", NUMBER, NEAR_ONE, **ACCUMULATED),
    *[reduction(name, ANY, empty=False, signed_zeros=False) for name in ("reduce_max", "reduce_min")],
    *[reduction(name, BITS) for name in ("reduce_and", "reduce_or", "reduce_xor")],
    *[position_of_extreme(name) for name in ("argmax", "argmin")],
    running("cumsum", NUMBER, long=True, **ACCUMULATED),
    running("cumprod", NUMBER, NEAR_ONE, **ACCUMULATED),
    *[running(name, ANY, signed_zeros=False) for name in ("cummax", "cummin")],
    Case(
        "dot_general",
        ANY,
        [
            dot((7, 5), (5, 17), ((1,), (0,))),
            dot((), (), ((), ())),
            dot((17,), (17,), ((0,), (0,))),
            dot((3,), (17,), ((), ())),
            dot((3, 0), (0, 2), ((1,), (0,))),
            dot((0, 3), (3, 2), ((1,), (0,))),
            dot((19, 21), (21, 65), ((1,), (0,))),
            dot((17, 9), (9,), ((1,), (0,))),
            dot((5, 7), (17, 5), ((0,), (1,)), dtype=wider),
            dot((2, 3, 4, 5), (5, 6, 2, 4), ((3, 2), (0, 3)), ((0,), (2,))),
            dot((17, 3, 2), (3, 17, 2), ((1,), (0,)), ((2, 0), (2, 1))),
        ],
        **SUMMED,
    ),
]

# The operand, the indices, the dimension numbers, the window's sizes, and the shape of all windows together.
ADDRESSES = [
    ((9, 17), indices((5, 1), -2, 10), ((1,), (0,), (0,)), (1, 17), (5, 17)),
    ((9,), indices((1,), 0, 8, np.uint8), ((), (0,), (0,)), (1,), ()),
    ((9, 3), indices((0, 1), 0, 8), ((1,), (0,), (0,)), (1, 3), (0, 3)),
    ((9,), indices((17, 1), -2, 10, np.int64), ((), (0,), (0,)), (1,), (17,)),
    ((6, 7), indices((2, 3, 2), -1, 5), ((0, 2), (), (1, 0)), (2, 3), (2, 2, 3, 3)),
    ((3, 7), indices((4, 3, 1), -1, 7), ((), (1,), (1,), (0,), (1,)), (1, 1), (4, 3)),
]


def gathers():
    for mode, addresses in [
        (FILL_OR_DROP, ADDRESSES),
        (CLIP, ADDRESSES[3:]),
        (PROMISE_IN_BOUNDS, ADDRESSES[1:2]),
    ]:
        for shape, starts, numbers, sizes, _ in addresses:
            params = scatter_params(GatherDimensionNumbers(*numbers), mode)
            yield Form(shape, starts, slice_sizes=sizes, fill_value=1, **params)


def scatters(addresses=ADDRESSES):
    for mode, chosen in [(FILL_OR_DROP, addresses), (CLIP, addresses[3:])]:
        for shape, starts, numbers, _, updates in chosen:
            yield Form(shape, starts, updates, **scatter_params(ScatterDimensionNumbers(*numbers), mode))


def boxes():
    for shape, sizes in [((5, 20), (2, 17)), ((), ()), ((4, 3), (0, 3)), ((5, 17), (1, 17)), ((17,), (17,))]:
        yield shape, sizes, [indices((), -2, size) for size in shape]


INDEXING = [
    Case("gather", STORED, list(gathers())),
    Case("scatter", STORED, list(scatters())),
    *[Case(name, NUMBER, list(scatters()), **SUMMED) for name in ("scatter-add", "scatter-sub")],
    # Only windows that cannot overlap have a derivative with respect to the updates.
    Case(
        "scatter-mul",
        NUMBER,
        list(
            scatters(
                [
                    ((9, 17), indices((1, 1), 0, 8), ((1,), (0,), (0,)), None, (1, 17)),
                    ADDRESSES[1],
                    ((0, 3), indices((0, 1, 1), 0, 2), ((), (1,), (1,), (0,), (0,)), None, (0, 1)),
                    ((17, 7), indices((17, 1), -1, 7), ((), (1,), (1,), (0,), (0,)), None, (17,)),
                ]
            )
        ),
        **ACCUMULATED,
    ),
    *[Case(name, ANY, list(scatters()), signed_zeros=False) for name in ("scatter-min", "scatter-max")],
    Case(
        "dynamic_slice", STORED, [Form(shape, *starts, slice_sizes=sizes) for shape, sizes, starts in boxes()]
    ),
    Case("dynamic_update_slice", STORED, [Form(shape, sizes, *starts) for shape, sizes, starts in boxes()]),
]

WINDOWS = [
    ((4, 19), Window((2, 3), (2, 1), ((0, 0), (0, 0)), (1, 1), (1, 1))),
    ((), Window((), (), (), (), ())),
    ((0, 5), Window((1, 2), (1, 2), ((0, 0), (0, 0)), (1, 1), (1, 1))),
    ((37,), Window((3,), (2,), ((2, 1),), (1,), (2,))),
    ((6, 9), Window((3, 4), (1, 3), ((1, 1), (-1, 2)), (2, 1), (1, 1))),
]


def convolution(shape, kernel, specs=None, groups=(1, 1), **changes):
    rank = len(shape) - 2
    params = dict.fromkeys(["window_strides", "lhs_dilation", "rhs_dilation"], (1,) * rank) | {
        "padding": ((0, 0),) * rank,
        "dimension_numbers": ConvDimensionNumbers(*specs or [tuple(range(rank + 2))] * 3),
        "feature_group_count": groups[0],
        "batch_group_count": groups[1],
        "precision": None,
        "preferred_element_type": None,
    }
    return Form(shape, kernel, **params | changes)


CHANNELS_LAST = (0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2)
SLIDING = [
    Case(
        "sliding_windows", STORED, [Form(shape, window=window.without_padding()) for shape, window in WINDOWS]
    ),
    Case(
        "overlap_add",
        NUMBER,
        [
            Form(window.sizes + window.counts(shape), window=window, shape=shape)
            for shape, window in [(shape, window.without_padding()) for shape, window in WINDOWS]
        ],
        **SUMMED,
    ),
    Case(
        "reduce_window_sum", NUMBER, [Form(shape, **window.params()) for shape, window in WINDOWS], **SUMMED
    ),
    *[
        Case(
            name,
            REAL | BOOLEAN,
            [Form(shape, **window.params()) for shape, window in WINDOWS],
            signed_zeros=False,
        )
        for name in ("reduce_window_max", "reduce_window_min")
    ],
    Case(
        "conv_general_dilated",
        ANY,
        [
            convolution((1, 2, 19), (3, 2, 3)),
            convolution((2, 3), (4, 3)),
            convolution((0, 2, 5), (3, 2, 2)),
            convolution(
                (2, 5, 6, 3), (3, 2, 3, 17), CHANNELS_LAST, window_strides=(2, 1), padding=((1, 1), (0, 1))
            ),
            convolution((2, 4, 9), (6, 2, 3), groups=(2, 1), lhs_dilation=(2,), padding=((-1, 2),)),
            convolution((4, 2, 9), (6, 2, 2), groups=(1, 2), rhs_dilation=(3,), window_strides=(2,)),
        ],
        **SUMMED,
    ),
]

CASES = (
    ARITHMETIC
    + BITWISE
    + ELEMENTARY
    + SPECIAL
    + MOVES
    + REDUCTIONS
    + INDEXING
    + SLIDING
    + ORDERING
    + LINEAR_ALGEBRA
)
