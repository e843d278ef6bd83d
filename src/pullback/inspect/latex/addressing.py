"""The formulas of primitives that read or write at places that an array gives.

A subscript that comes from the arguments is written as it is, under the stated condition that it is in range.
The checks are written out where the caller chose a mode, or where the subscript is known in advance.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Size
from pullback.core.jaxpr import JaxprEqn
from pullback.inspect.latex.arithmetic import (
    INFINITY,
    NAN,
    ONE,
    ZERO,
    add,
    literal,
    multiply,
    split,
    subtract,
)
from pullback.inspect.latex.binding import read, reduce
from pullback.inspect.latex.elementwise import wrapped_around
from pullback.inspect.latex.functions import between, call, cases, clamp, compare, negate, where
from pullback.inspect.latex.structure import At, Rule, shape_of
from pullback.inspect.latex.terms import EQUAL, Formula, Term, depends_on_data, index
from pullback.primitives.addressing import CLIP, PROMISE_IN_BOUNDS, Windows, windows_of
from pullback.primitives.scatter import may_collide, scattered_windows

# Takes a subscript and a size, and returns the subscript under the condition that it is below that size.
Assume = Callable[[Term, Size], Term]


def _fitted(assume: Assume, start: Term, length: Size, size: Size) -> Term:
    return ZERO if length == size else assume(start, length - size + 1)


def _dynamic_slice(assume: Assume, eqn: JaxprEqn, at: At, x: Formula, *starts: Formula) -> Term:
    axes = zip(at, starts, shape_of(x), eqn.params["slice_sizes"])
    return read(x, [add(_fitted(assume, start.body, length, size), i) for i, start, length, size in axes])


def _dynamic_update_slice(
    assume: Assume, eqn: JaxprEqn, at: At, x: Formula, update: Formula, *starts: Formula
) -> Term:
    tests, subscripts = [], []
    for i, start, length, size in zip(at, starts, shape_of(x), shape_of(update)):
        first = _fitted(assume, start.body, length, size)
        tests.append(compare(i, EQUAL, first) if size == 1 else between(first, i, add(first, size)))
        subscripts.append(ZERO if size == 1 else subtract(i, first))
    return cases([(multiply(*tests), read(update, subscripts))], read(x, at))


def _starts(windows: Windows, indices: Formula, at: At) -> dict[int, Term]:
    """Return where the window of the datum at `at` starts along each axis that the indices name."""
    point = [at[axis] for axis in windows.point_dims]
    return {axis: read(indices, [*point, place]) for place, axis in enumerate(windows.mapped)}


def _places(windows: Windows, starts: dict[int, Term], at: At) -> list[Term]:
    """Return the subscripts in the operand of the datum at `at`."""
    offsets = {axis: at[dim] for axis, dim in zip(windows.spanned, windows.window_dims)}
    for axis, dim in zip(windows.operand_batch, windows.points_batch):
        offsets[axis] = at[windows.point_dims[dim]]
    return [add(starts.get(axis, 0), offsets.get(axis, 0)) for axis in range(len(windows.operand))]


def _is_subscript(start: Term) -> bool:
    """Tell whether this is an index from the arguments as NumPy's indexing leaves it."""
    return start.is_call("wrapped") and depends_on_data(start)


def _gather(assume: Assume, eqn: JaxprEqn, at: At, x: Formula, indices: Formula) -> Term:
    params, dtype = eqn.params, eqn.outvars[0].aval.dtype
    shapes = eqn.invars[0].aval.shape, eqn.invars[1].aval.shape[:-1], params["slice_sizes"]
    windows, fill = windows_of(params["dimension_numbers"], *shapes), params["fill_value"]
    starts, tests = _starts(windows, indices, at), []
    for axis, start in starts.items():
        length, size = windows.operand[axis], windows.sizes[axis]
        # Derivatives fill with 0 where the function's author chose nothing.
        unchosen = depends_on_data(start) if fill is None else fill == 0 and _is_subscript(start)
        if params["mode"] is CLIP:
            starts[axis] = clamp(start, length - size)
        elif params["mode"] is PROMISE_IN_BOUNDS or unchosen:
            starts[axis] = _fitted(assume, start, length, size)
        else:
            tests.append(between(0, start, length - size + 1))
    inside, value = multiply(*tests), read(x, _places(windows, starts, at))
    if inside == ONE:
        return value
    if fill is None and dtype not in dtypes.INEXACT:
        fill = dtypes.extremes(dtype)[dtype not in dtypes.SIGNED]
    return cases([(inside, value)], NAN if fill is None else literal(np.array(fill, dtype)[()]))


def _scatter(
    name: str, assume: Assume, eqn: JaxprEqn, at: At, x: Formula, indices: Formula, updates: Formula
) -> Term | None:
    shapes = [atom.aval.shape for atom in eqn.invars]
    windows = scattered_windows(shapes[0], shapes[1], shapes[2], eqn.params["dimension_numbers"])
    bound = list(map(index, shapes[2]))
    starts, tests = _starts(windows, indices, bound), []
    for axis, start in starts.items():
        length, size = windows.operand[axis], windows.sizes[axis]
        if eqn.params["mode"] is CLIP:
            starts[axis] = clamp(start, length - size)
        elif _is_subscript(start):
            starts[axis] = assume(start, length - size + 1)
        elif size != 1:  # A window of one element that is out of range matches no place anyway.
            tests.append(between(0, start, length - size + 1))
    lands = multiply(
        *tests, *[compare(place, EQUAL, i) for place, i in zip(_places(windows, starts, bound), at)]
    )
    old, new, dtype = read(x, at), read(updates, bound), eqn.outvars[0].aval.dtype
    points, offsets = [bound[dim] for dim in windows.point_dims], [bound[dim] for dim in windows.window_dims]
    # At most one element of a window lands on a place, so a sum over the window picks it out.
    hit, value = reduce("sum", offsets, lands), reduce("sum", offsets, multiply(lands, new))
    if name in ("add", "sub"):
        total = reduce("sum", points, value)
        return wrapped_around(add(old, total) if name == "add" else subtract(old, total), dtype)
    hit = compare(hit, EQUAL, 1)
    if name == "mul":
        return wrapped_around(multiply(old, reduce("prod", points, add(value, negate(hit)))), dtype)
    if name in ("max", "min"):
        missed = multiply(-1 if name == "max" else 1, negate(hit), INFINITY)
        return call(name, old, reduce(name, points, add(value, missed))) if 0 not in shapes[2] else old
    if not may_collide(windows, eqn.params) or all(point.data.size == 1 for point in points):
        return where(reduce("any", points, hit), reduce("sum", points, value), old)
    if len(points) > 1:
        return None
    # The last update of a place wins.
    winner, (scale, factors) = reduce("max", points, multiply(hit, points[0])), split(value)
    written = Formula(
        tuple(points), multiply(scale, *[each for each in factors if each not in split(hit)[1]])
    )
    return cases([(reduce("any", points, hit), read(written, [winner]))], old)


ADDRESSING_RULES: dict[str, Rule] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": partial(_scatter, "set"),
    **{f"scatter-{name}": partial(_scatter, name) for name in ("add", "sub", "mul", "max", "min")},
}
