"""The primitives that version 1 of the format can hold, with their operands and params.

Files keep this form for good. When a primitive changes, its row stays, and gains a translation.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from string import ascii_lowercase
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

# Importing these defines their primitives.
import pullback.random  # noqa: F401
import pullback.scipy.special  # noqa: F401
import pullback.scipy.stats  # noqa: F401
import pullback.transforms.custom_vmap  # noqa: F401
from pullback.core.primitive import Primitive, builtin_primitives
from pullback.export import conditions
from pullback.export.kinds import (
    AXES,
    AXIS,
    COUNT,
    DTYPE,
    FLAG,
    FORMULA,
    INTEGER,
    NAME,
    NUMBER,
    NUMERIC_DTYPE,
    OFFSET,
    PROGRAM,
    SHAPE,
    SIZE,
    STEP,
    Kind,
    choice,
    many,
    optional,
    per_axis,
    record,
    row,
)
from pullback.lax.elementwise import RoundingMethod
from pullback.lax.products import Precision
from pullback.lax.special.expansion import expanded_primitives
from pullback.primitives.addressing import (
    CLIP,
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
)
from pullback.primitives.convolution import ConvDimensionNumbers
from pullback.primitives.fourier import FftType
from pullback.primitives.windows import Window

# A special function's derivative by its second operand is named with "_grad_b", and so on.
MOST_DERIVATIVES = 8
_DERIVATIVE = re.compile(r"(\w+)_grad_([a-z])", re.ASCII)


class Entry(NamedTuple):
    """How one primitive is stored."""

    operands: int
    is_variadic: bool
    params: Kind
    # Params that are left out, and have these values after loading.
    implied: Mapping[str, Any]
    condition: Callable[..., None] | None


CATALOGUE: dict[str, Entry] = {}


def _add(
    names: str,
    operands: int,
    condition: Callable[..., None] | None = None,
    /,
    *,
    or_more: bool = False,
    implied: Mapping[str, Any] = MappingProxyType({}),
    **params: Kind,
) -> None:
    CATALOGUE.update(
        dict.fromkeys(names.split(), Entry(operands, or_more, record(**params), implied, condition))
    )


def _flags(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), FLAG)


_add(
    """abs acos acosh asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil clz conj copy cos cosh digamma erf
    erf_inv erfc erfc_inv erfcx exp exp2 expm1 floor imag is_finite lgamma log log10 log1p log2 log_ndtr
    logistic ndtr neg not population_count real rsqrt sign sin sinh sqrt square stop_gradient tan tanh""",
    1,
)
_add(
    """add add_any and atan2 complex div eq ge gt le logaddexp lt max min mul ne nextafter or pow rem
    shift_left shift_right_arithmetic shift_right_logical sub xor""",
    2,
)
_add("clamp fma", 3)
_add("select_n", 2, or_more=True)
_add("integer_pow", 1, y=INTEGER)
_add("round", 1, rounding_method=choice({"away": RoundingMethod(0), "even": RoundingMethod(1)}))
_add("reduce_precision", 1, conditions.reduce_precision, exponent_bits=COUNT, mantissa_bits=COUNT)
_add("convert_element_type", 1, new_dtype=DTYPE, weak_type=FLAG)
_add("bitcast_convert_type", 1, new_dtype=DTYPE)
_add("name", 1, name=NAME)
_add("threefry2x32", 4)
_add("threefry_word", 4, dtype=NUMERIC_DTYPE)

_add(
    """cosine_integral dawsn expi fresnel_cosine fresnel_sine gamma loggamma ndtri_exp sine_integral spence
    trigamma wofz""",
    1,
)
_add(
    """beta betaln comb expn gamma_density gamma_logpdf gammainccinv gammaincinv igamma igammac iv jn kn
    owens_t poch polygamma random_gamma_grad random_loggamma_grad yn zeta""",
    2,
)
_add(
    "beta_density betaincc betaincinv binomial_logpmf hyp1f1 normalised_legendre regularized_incomplete_beta",
    3,
)
_add("hyp2f1", 4)

_add("iota", 0, dtype=NUMERIC_DTYPE, shape=SHAPE, dimension=AXIS)
_add("dim_as_value", 0, dim=FORMULA, dtype=NUMERIC_DTYPE, weak_type=FLAG)
_add("broadcast_in_dim", 1, shape=SHAPE, broadcast_dimensions=AXES)
_add("reshape", 1, implied={"dimensions": None}, new_sizes=SHAPE)
_add("rev squeeze", 1, dimensions=AXES)
_add("transpose", 1, permutation=AXES)
_add("slice", 1, start_indices=SHAPE, limit_indices=SHAPE, strides=optional(per_axis(STEP)))
_add("pad", 2, conditions.pad, padding_config=per_axis(row(OFFSET, OFFSET, SIZE)))
_add("concatenate", 1, or_more=True, dimension=AXIS)
_add("dynamic_slice", 1, or_more=True, slice_sizes=SHAPE)
_add("dynamic_update_slice", 2, or_more=True)

_MODE = choice({"clip": CLIP, "fill_or_drop": FILL_OR_DROP, "promise_in_bounds": PROMISE_IN_BOUNDS})
_add(
    "gather",
    2,
    conditions.gather,
    dimension_numbers=row(*[AXES] * 5, make=GatherDimensionNumbers),
    slice_sizes=SHAPE,
    mode=_MODE,
    fill_value=optional(NUMBER),
    **_flags("unique_indices indices_are_sorted"),
)
_add(
    "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub",
    3,
    dimension_numbers=row(*[AXES] * 5, make=ScatterDimensionNumbers),
    mode=_MODE,
    **_flags("unique_indices indices_are_sorted"),
)

_add("reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor", 1, axes=AXES)
_add("argmax argmin", 1, conditions.one_axis, axes=AXES, index_dtype=NUMERIC_DTYPE)
_add("cummax cummin cumprod cumsum", 1, axis=AXIS, reverse=FLAG)
_add("sort", 1, conditions.sort, or_more=True, dimension=AXIS, is_stable=FLAG, num_keys=COUNT)
_add("top_k", 1, k=SIZE, axis=AXIS, is_stable=FLAG)
_add("searchsorted", 2, side=choice({"left": "left", "right": "right"}))
_add(
    "fft",
    1,
    conditions.fft,
    fft_type=choice({each.name.lower(): each for each in FftType}),
    fft_lengths=SHAPE,
)

_PRECISION = choice({"default": Precision.DEFAULT, "high": Precision.HIGH, "highest": Precision.HIGHEST})
_PRODUCT: dict[str, Any] = {
    "precision": optional(row(_PRECISION, _PRECISION)),
    "preferred_element_type": NUMERIC_DTYPE,
}
_STEPS, _EDGES = per_axis(STEP), per_axis(row(OFFSET, OFFSET))
_WINDOW = row(SHAPE, _STEPS, _EDGES, _STEPS, _STEPS, make=Window)
_add(
    "dot_general", 2, conditions.product, dimension_numbers=row(row(AXES, AXES), row(AXES, AXES)), **_PRODUCT
)
_add(
    "conv_general_dilated",
    2,
    conditions.convolution,
    window_strides=_STEPS,
    padding=_EDGES,
    lhs_dilation=_STEPS,
    rhs_dilation=_STEPS,
    dimension_numbers=row(AXES, AXES, AXES, make=ConvDimensionNumbers),
    feature_group_count=STEP,
    batch_group_count=STEP,
    **_PRODUCT,
)
_add(
    "reduce_window_max reduce_window_min reduce_window_sum",
    1,
    conditions.pooling,
    window_dimensions=SHAPE,
    window_strides=_STEPS,
    padding=_EDGES,
    base_dilation=_STEPS,
    window_dilation=_STEPS,
)
_add("sliding_windows", 1, conditions.unpadded_window, window=_WINDOW)
_add("overlap_add", 1, conditions.unpadded_window, window=_WINDOW, shape=SHAPE)

_add("cholesky hessenberg lu", 1)
_add("cholesky_update householder_product", 2)
_add("eig", 1, **_flags("compute_left_eigenvectors compute_right_eigenvectors enable_eigvec_derivs"))
_add("eigh", 1, **_flags("lower compute_vectors"))
_add("geqrf", 1, pivoting=FLAG)
_add("lu_pivots_to_permutation", 1, permutation_size=SIZE)
_add("lu_solve", 4, transpose=FLAG)
_add("ormqr", 3, **_flags("left transpose"))
_add("qr", 1, **_flags("pivoting full_matrices"))
_add("schur", 1, compute_schur_vectors=FLAG)
_add("svd", 1, **_flags("full_matrices compute_uv"))
_add("triangular_solve", 2, **_flags("left_side lower transpose_a conjugate_a unit_diagonal"))
_add("tridiagonal", 1, lower=FLAG)
_add("tridiagonal_eigh", 2, compute_vectors=FLAG)
_add("tridiagonal_solve", 4, perturb_singular=FLAG)


def _lost_batching_rule(*args: Any) -> NoReturn:
    raise NotImplementedError(
        "vmap: a stored function contains a custom_vmap, whose rule is Python and was not stored. Apply vmap "
        "before exporting, with a symbolic size for the batch, or loop over the batch with lax.map."
    )


_add("custom_vmap_call", 0, or_more=True, implied={"rule": _lost_batching_rule}, jaxpr=PROGRAM)
_add("greatest_in_batch", 1, conditions.count)
_add("jit", 0, or_more=True, jaxpr=PROGRAM, name=NAME)
_add(
    "remat2", 0, or_more=True, implied={"policy": None}, jaxpr=PROGRAM, **_flags("prevent_cse differentiated")
)
_add("cond", 1, conditions.cond, or_more=True, branches=many(PROGRAM))
_add(
    "scan",
    0,
    conditions.scan,
    or_more=True,
    implied={"unroll": 1},
    jaxpr=PROGRAM,
    length=SIZE,
    reverse=FLAG,
    num_consts=COUNT,
    num_carry=COUNT,
)
_add(
    "while",
    0,
    conditions.while_loop,
    or_more=True,
    cond_jaxpr=PROGRAM,
    body_jaxpr=PROGRAM,
    cond_nconsts=COUNT,
    body_nconsts=COUNT,
)
_add("linear_call", 0, conditions.linear_call, or_more=True, jaxprs=many(PROGRAM), num_consts=COUNT)
_add("custom_linear_solve", 0, conditions.linear_solve, or_more=True, jaxprs=many(PROGRAM), num_consts=COUNT)


@lru_cache(maxsize=1024)
def lookup(name: str, derivatives: int = MOST_DERIVATIVES) -> tuple[Primitive, Entry] | None:
    """Return the primitive that a file means by a name, and how it is stored."""
    if name in CATALOGUE:
        return builtin_primitives.get(name) or expanded_primitives[name], CATALOGUE[name]
    if (
        derivatives
        and (match := _DERIVATIVE.fullmatch(name))
        and (found := lookup(match[1], derivatives - 1))
    ):
        position = ascii_lowercase.index(match[2])
        if match[1] in expanded_primitives and position < found[1].operands:
            return expanded_primitives[match[1]].derivative(position), found[1]
    return None
