"""Thin wrappers over the primitives, with no promotion of dtypes or ranks."""

from pullback.core.primitive import Primitive as _Primitive
from pullback.core.primitive import builtin_primitives as _builtin_primitives
from pullback.core.types import broadcast_shapes
from pullback.lax import linalg
from pullback.lax.collectives import (
    all_gather,
    all_to_all,
    axis_index,
    axis_size,
    pbroadcast,
    pcast,
    pmax,
    pmean,
    pmin,
    ppermute,
    pshuffle,
    psum,
    psum_scatter,
    pswapaxes,
)
from pullback.lax.conversions import (
    bitcast_convert_type,
    broadcasted_iota,
    convert_element_type,
    dtype,
    empty,
    full,
    full_like,
    iota,
    optimization_barrier,
    platform_dependent,
    stop_gradient,
)
from pullback.lax.convolutions import (
    ConvGeneralDilatedDimensionNumbers,
    conv,
    conv_dimension_numbers,
    conv_general_dilated,
    conv_general_dilated_local,
    conv_general_dilated_patches,
    conv_general_permutations,
    conv_general_shape_tuple,
    conv_shape_tuple,
    conv_transpose,
    conv_transpose_shape_tuple,
    conv_with_general_padding,
)
from pullback.lax.elementwise import (
    RoundingMethod,
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cbrt,
    ceil,
    clamp,
    clz,
    complex,
    conj,
    cos,
    cosh,
    div,
    eq,
    erf,
    erf_inv,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    fma,
    ge,
    gt,
    imag,
    integer_pow,
    is_finite,
    le,
    log,
    log1p,
    log2,
    logistic,
    lt,
    max,
    min,
    mul,
    ne,
    neg,
    nextafter,
    population_count,
    pow,
    real,
    reciprocal,
    reduce_precision,
    rem,
    round,
    rsqrt,
    select,
    select_n,
    shift_left,
    shift_right_arithmetic,
    shift_right_logical,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    tan,
    tanh,
)
from pullback.lax.fourier import FftType, fft
from pullback.lax.products import (
    DotDimensionNumbers,
    Precision,
    PrecisionLike,
    batch_matmul,
    dot,
    dot_general,
)
from pullback.lax.reducers import reduce
from pullback.lax.reductions import (
    argmax,
    argmin,
    cumlogsumexp,
    cummax,
    cummin,
    cumprod,
    cumsum,
    reduce_and,
    reduce_max,
    reduce_min,
    reduce_or,
    reduce_prod,
    reduce_sum,
    reduce_xor,
)
from pullback.lax.shapes import (
    broadcast,
    broadcast_in_dim,
    broadcast_like,
    broadcast_to_rank,
    collapse,
    concatenate,
    expand_dims,
    pad,
    reshape,
    rev,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unstack,
)
from pullback.lax.slicing import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    gather,
    index_in_dim,
    index_take,
    scatter,
    scatter_add,
    scatter_apply,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_sub,
    slice,
    slice_in_dim,
)
from pullback.lax.sorting import approx_max_k, approx_min_k, sort, sort_key_val, top_k
from pullback.lax.special import *
from pullback.lax.windows import padtype_to_pads, reduce_window, reduce_window_shape_tuple
from pullback.primitives.addressing import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers
from pullback.primitives.convolution import ConvDimensionNumbers
from pullback.transforms.control_flow import associative_scan, cond, fori_loop, map, scan, switch, while_loop
from pullback.transforms.placement import with_sharding_constraint
from pullback.transforms.solves import custom_linear_solve, custom_root


def __getattr__(name: str) -> _Primitive:
    """Every primitive is an attribute, such as `add_p` or `scatter_add_p`."""
    for primitive in _builtin_primitives.values():
        if _attribute_name(primitive) == name:
            return primitive
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *[_attribute_name(primitive) for primitive in _builtin_primitives.values()]])


def _attribute_name(primitive: _Primitive) -> str:
    return primitive.name.replace("-", "_") + "_p"
