"""What a stored equation must satisfy besides its primitive's type rule.

Those rules trust `lax` to have checked these things, and compiled code would go out of bounds without them.
Each function takes the reader, the operands' types and the params.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr
from pullback.core.lists import cut
from pullback.core.types import ShapedArray, array_type
from pullback.export.container import require
from pullback.primitives.convolution import by_role
from pullback.primitives.windows import Window

Types = Sequence[ShapedArray]


def _agree(first: Types, second: Types) -> bool:
    return len(first) == len(second) and all(map(ShapedArray.matches, first, second))


def scan(file: Any, avals: Types, *, jaxpr: Jaxpr, length: int, **params: Any) -> None:
    counts = params["num_consts"], params["num_carry"]
    require(sum(counts) <= len(avals), "it has fewer operands than constants and carries")
    _, carries, xs = cut(avals, *counts)
    require(all(x.shape[:1] == (length,) for x in xs), "a sliced operand does not have the loop's length")
    require(_agree(carries, jaxpr.out_avals[: len(carries)]), "the body changes the types of the carries")


def while_loop(file: Any, avals: Types, *, cond_jaxpr: Jaxpr, body_jaxpr: Jaxpr, **counts: int) -> None:
    consts = sum(counts.values())
    require(consts <= len(avals), "it has fewer operands than constants")
    require(_agree(cond_jaxpr.out_avals, [array_type((), dtypes.BOOL)]), "the test gives no scalar boolean")
    require(_agree(avals[consts:], body_jaxpr.out_avals), "the body changes the types of the carries")


def cond(file: Any, avals: Types, *, branches: Sequence[Jaxpr]) -> None:
    require(avals[0].matches(array_type((), dtypes.INT32)), "the index is no scalar int32")
    require(branches, "it has no branch")
    require(
        all(_agree(branch.out_avals, branches[0].out_avals) for branch in branches),
        "the branches give different types",
    )


def linear_call(file: Any, avals: Types, *, jaxprs: Sequence[Jaxpr], num_consts: int) -> None:
    require(len(jaxprs) == 2 and num_consts <= len(avals), "it needs two programs and all its constants")
    (consts, linear), (forward, backward) = cut(avals, num_consts), jaxprs
    require(
        _agree(backward.in_avals, consts + forward.out_avals) and _agree(backward.out_avals, linear),
        "the second program does not have the types of the first one's transpose",
    )


def linear_solve(file: Any, avals: Types, *, jaxprs: Sequence[Jaxpr], num_consts: int) -> None:
    require(len(jaxprs) in (3, 4) and num_consts <= len(avals), "it needs 3 or 4 programs and its constants")
    right = avals[num_consts:]
    for position, jaxpr in enumerate(jaxprs):
        is_solver = position < len(jaxprs) // 2
        results = jaxpr.out_avals[: len(right)] if is_solver else jaxpr.out_avals
        require(
            _agree(jaxpr.in_avals, avals) and _agree(results, right),
            "a program does not take and give the types of the right-hand side",
        )


def count(file: Any, avals: Types) -> None:
    require(avals[0].matches(array_type((), dtypes.INT64)), "the count is no scalar int64")


def one_axis(file: Any, avals: Types, *, axes: Sequence[int], **params: Any) -> None:
    require(len(axes) == 1, "it needs exactly one axis")


def sort(file: Any, avals: Types, *, num_keys: int, **params: Any) -> None:
    require(1 <= num_keys <= len(avals), "its keys must be some of its operands")
    require(all(x.dtype is not dtypes.float0 for x in avals[:num_keys]), "float0 has no order")


def fft(file: Any, avals: Types, *, fft_lengths: Sequence[int], **params: Any) -> None:
    require(fft_lengths, "it transforms no axis")


def reduce_precision(file: Any, avals: Types, *, exponent_bits: int, **params: Any) -> None:
    require(exponent_bits, "it needs a bit for the exponent")


def gather(file: Any, avals: Types, *, fill_value: Any, **params: Any) -> None:
    if fill_value is not None:  # NumPy raises unless the dtype can hold it.
        with np.errstate(all="ignore"):
            np.array(fill_value, dtypes.storage_dtype(avals[0].dtype))


def product(file: Any, avals: Types, **params: Any) -> None:
    require(all(x.dtype in dtypes.ANY for x in avals), "its operands must be booleans or numbers")


def _window(file: Any, window: Window, shape: tuple[int, ...]) -> None:
    window.check("window", shape)
    # Strides can make a small result of a padded array or a window that is too large to count.
    file.bound(window.padded_shape(shape))
    file.bound(window.spans)


def pooling(file: Any, avals: Types, **params: Any) -> None:
    _window(file, Window.of_params(params), avals[0].shape)


def unpadded_window(file: Any, avals: Types, *, window: Window, **params: Any) -> None:
    require(window == window.without_padding(), "its window must have no padding and no base dilation")
    _window(file, window, params.get("shape", avals[0].shape))


def pad(file: Any, avals: Types, *, padding_config: Sequence[tuple[int, int, int]]) -> None:
    # Negative edges can make a small result of an array that is spread too widely to count.
    file.bound(tuple([size * (gap + 1) for size, (_, _, gap) in zip(avals[0].shape, padding_config)]))


def convolution(file: Any, avals: Types, *, dimension_numbers: Any, **params: Any) -> None:
    product(file, avals, **params)
    x, kernel = avals
    require(
        kernel.ndim == x.ndim >= 2 and all(sorted(spec) == list(range(x.ndim)) for spec in dimension_numbers),
        "each of its dimension_numbers must name every axis once",
    )
    sizes = by_role(kernel.shape, dimension_numbers.rhs_spec[2:])
    fields = [params[name] for name in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")]
    _window(file, Window(sizes, *fields), by_role(x.shape, dimension_numbers.lhs_spec[2:]))
