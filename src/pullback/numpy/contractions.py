"""Einstein summation. `opt_einsum` reads the subscripts and orders the pairwise products."""

import importlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import typical
from pullback.core.types import Shape, ShapeDtypeStruct
from pullback.core.values import Array
from pullback.lax.products import PrecisionLike
from pullback.numpy import reductions
from pullback.numpy.arguments import reject_out
from pullback.numpy.diagonals import diagonal
from pullback.numpy.products import contract
from pullback.numpy.promotion import promote_dtypes
from pullback.numpy.replay import replayed
from pullback.numpy.shapes import shape
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import squeeze, transpose

__all__ = ["einsum", "einsum_path"]

# An array, and a letter for each of its axes.
_Term = tuple[Array, str]


def _opt_einsum() -> Any:
    return importlib.import_module("opt_einsum")  # On first use, to keep our own import quick.


def _as_text(subscripts: Any, operands: tuple[Any, ...]) -> tuple[str, Any]:
    """Bring the form in which operands alternate with lists of labels into the usual one."""
    if isinstance(subscripts, str):
        return subscripts, operands
    return _opt_einsum().parser.convert_interleaved_input((subscripts, *operands))  # type: ignore[no-any-return]


def _plan(subscripts: str, shapes: Sequence[Shape], optimize: Any, **options: Any) -> Any:
    known = [list(map(typical, sizes)) for sizes in shapes]
    if optimize is True:
        optimize = "optimal"
    elif optimize is False:
        optimize = [(0, 1)] * (len(shapes) - 1) or [(0,)]
    elif isinstance(optimize, tuple):
        optimize = list(optimize[optimize[0] == "einsum_path" :])
    stand_ins = [ShapeDtypeStruct(sizes, float) for sizes in known]
    try:
        return _opt_einsum().contract_path(subscripts, *stand_ins, optimize=optimize, **options)
    except ValueError as error:
        error.add_note(
            f"einsum got {subscripts!r} and the shapes {', '.join(map(str, shapes))}. Give each axis one "
            "letter, and the same letter only to axes of the same size."
        )
        raise


@lru_cache(maxsize=1024)
def _steps(subscripts: str, shapes: tuple[Shape, ...], optimize: Any) -> list[tuple[Shape, list[str], str]]:
    """Return, for each step, the positions of the operands that it takes, their letters and the result's."""
    steps = []
    for positions, _, formula, *_ in _plan(subscripts, shapes, optimize, einsum_call=True)[1]:
        inputs, output = formula.split("->")
        steps.append((positions, inputs.split(","), output))
    return steps


def _simplified(term: _Term, needed: str, dtype: Any) -> _Term:
    """Take the diagonals of repeated letters, and sum over the letters that are not needed."""
    x, letters = term
    for letter in letters:
        while letters.count(letter) > 1:
            first = letters.index(letter)
            second = letters.index(letter, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ValueError(f"einsum: the axes named {letter!r} of {x.aval} must have the same size.")
            x, letters = diagonal(x, 0, first, second), letters.replace(letter, "", 2) + letter
    summed = [axis for axis, letter in enumerate(letters) if letter not in needed]
    if not summed:
        return x, letters
    total = reductions.sum(x, summed, x.dtype if dtype is None else dtype)
    return total, "".join(letter for letter in letters if letter in needed)


def _without_stretched(term: _Term, other: _Term) -> _Term:
    """Drop the axes of size 1 that are broadcast against longer ones of the other operand."""
    (x, letters), sizes = term, dict(zip(other[1], other[0].shape))
    axes = [axis for axis, letter in enumerate(letters) if x.shape[axis] == 1 != sizes.get(letter, 1)]
    return squeeze(x, axes), "".join(letter for axis, letter in enumerate(letters) if axis not in axes)


def _product(left: _Term, right: _Term, needed: str, dtype: Any, multiply: Callable[..., Array]) -> _Term:
    left, right = _without_stretched(left, right), _without_stretched(right, left)
    left, right = _simplified(left, needed + right[1], dtype), _simplified(right, needed + left[1], dtype)
    batch = "".join(letter for letter in needed if letter in left[1] and letter in right[1])
    summed = [letter for letter in left[1] if letter not in needed]

    def free(term: _Term) -> str:
        return "".join(letter for letter in term[1] if letter in needed and letter not in batch)

    # Either order of the factors will do, and one may spare a transposition.
    if batch + free(left) + free(right) != needed == batch + free(right) + free(left):
        left, right = right, left
    numbers = tuple(
        (tuple(map(left[1].index, axes)), tuple(map(right[1].index, axes))) for axes in (summed, batch)
    )
    return multiply(left[0], right[0], numbers), batch + free(left) + free(right)


@replayed
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    _dot_general: Callable[..., Array] | None = None,
    out_sharding: object = None,
) -> Array:
    """Sum products of the operands' elements over the letters that the result lacks, as in "ij,jk->ik"."""
    reject_out("einsum", out)
    subscripts, operands = _as_text(subscripts, operands)
    arrays = promote_dtypes("einsum", *operands)
    wanted = (
        None if preferred_element_type is None else dtypes.requested_dtype(preferred_element_type, "einsum")
    )
    dtype, weak = (arrays[0].dtype, all(x.weak_type for x in arrays)) if wanted is None else (wanted, False)

    def multiply(x: Array, y: Array, numbers: Any) -> Array:
        if _dot_general is None:
            return contract("einsum", x, y, numbers, precision, wanted)
        return _dot_general(x, y, numbers, precision, preferred_element_type=dtype)

    path = tuple(optimize) if isinstance(optimize, list) else optimize
    for positions, inputs, output in _steps(subscripts, tuple([x.shape for x in arrays]), path):
        term, *others = [(arrays.pop(position), letters) for position, letters in zip(positions, inputs)]
        while others:
            other = others.pop(0)
            needed = "".join(dict.fromkeys(output + "".join(letters for _, letters in others)))
            term = _product(other, term, needed, wanted, multiply)
        x, letters = _simplified(term, output, wanted)
        arrays.append(transpose(x, [letters.index(letter) for letter in output]))
    return convert(arrays[0], dtype, weak)


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[list[Shape], Any]:
    """Return the order in which `einsum` would multiply the operands, and a printable account of its cost."""
    subscripts, operands = _as_text(subscripts, operands)
    path = tuple(optimize) if isinstance(optimize, list) else optimize
    return _plan(subscripts, [shape(x) for x in operands], path)  # type: ignore[no-any-return]
