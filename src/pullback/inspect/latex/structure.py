"""The formulas of primitives that move elements or combine many.

A rule takes the equation, the indices of the result and the operands, and returns the result's element.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import Size
from pullback.core.jaxpr import JaxprEqn
from pullback.inspect.latex.arithmetic import INFINITY, ZERO, add, as_term, last, multiply, subtract
from pullback.inspect.latex.binding import read, reduce, reduce_range
from pullback.inspect.latex.elementwise import converted, wrapped_around
from pullback.inspect.latex.functions import between, call, cases, compare
from pullback.inspect.latex.terms import EQUAL, LESS, Formula, Term, index
from pullback.primitives.windows import Window, dilated

At = Sequence[Term]
Rule = Callable[..., Term | None]


def shape_of(x: Formula) -> list[Size]:
    """Return the sizes of an array's axes."""
    return [each.data.size for each in x.indices]


def merged(rank: int, placed: dict[int, Term], others: Iterable[Term]) -> list[Term]:
    """Return subscripts of which some stand at given axes, and the others in order at the rest."""
    remaining = iter(others)
    return [placed[axis] if axis in placed else next(remaining) for axis in range(rank)]


def broadcast(x: Formula, at: At) -> Term:
    """Return an element of an array that repeats along its axes of size 1, or of a scalar."""
    return read(x, [ZERO if size == 1 else subscript for size, subscript in zip(shape_of(x), at)])


def _reshape(eqn: JaxprEqn, at: At, x: Formula) -> Term:
    old, new = shape_of(x), list(eqn.outvars[0].aval.shape)
    if 0 in old:
        return ZERO
    # Axes are regrouped only between the places where both shapes have counted as many elements.
    new_counts = [prod(new[:end]) for end in range(len(new) + 1)]
    subscripts: list[Term] = []
    start = 0
    for old_end in range(1, len(old) + 1):
        if prod(old[:old_end]) in new_counts:
            end, group = new_counts.index(prod(old[:old_end])), old[len(subscripts) : old_end]
            flat = add(*[multiply(prod(new[axis + 1 : end]), at[axis]) for axis in range(start, end)])
            for place, size in enumerate(group):
                digit = call("floor_divide", flat, prod(group[place + 1 :]))
                subscripts.append(call("mod", digit, size) if place else digit)
            start = end
    return read(x, subscripts)


def _slice(eqn: JaxprEqn, at: At, x: Formula) -> Term:
    spans = zip(at, eqn.params["start_indices"], eqn.params["strides"] or [1] * len(at))
    return read(x, [add(multiply(stride, i), start) for i, start, stride in spans])


def _reverse(eqn: JaxprEqn, at: At, x: Formula) -> Term:
    axes, shape = eqn.params["dimensions"], shape_of(x)
    return read(x, [subtract(last(shape[axis]), i) if axis in axes else i for axis, i in enumerate(at)])


def _padded(x: Formula, at: At, padding: Iterable[tuple[Any, Any, int]]) -> tuple[Term, Term]:
    """Return whether a place in the padded array holds an element of `x`, and that element."""
    tests, subscripts = [], []
    for i, size, (low, high, gap) in zip(at, shape_of(x), padding, strict=True):
        shifted = subtract(i, low)
        if low != 0 or high != 0:
            tests.append(between(0, shifted, dilated(size, gap + 1)))
        tests.append(compare(call("mod", shifted, gap + 1), EQUAL, 0))
        subscripts.append(call("floor_divide", shifted, gap + 1))
    return (ZERO, ZERO) if 0 in shape_of(x) else (multiply(*tests), read(x, subscripts))


def _pad(eqn: JaxprEqn, at: At, x: Formula, fill: Formula) -> Term:
    return cases([_padded(x, at, eqn.params["padding_config"])], fill.body)


def _rotated(axis: int, at: At, first: Formula, second: Formula) -> Term | None:
    """Return the element of two joined parts by one formula, if one continues where the other ends."""
    sizes = shape_of(first)[axis], shape_of(second)[axis]
    head, tail = [ZERO if size == 1 else index(size) for size in sizes]

    def along(part: Formula, subscript: Term) -> Term:
        return read(part, [*at[:axis], subscript, *at[axis + 1 :]])

    if along(first, head) == along(second, add(head, sizes[1])):
        return along(second, call("mod", subtract(at[axis], sizes[0]), sum(sizes)))
    if along(second, tail) == along(first, subtract(tail, sizes[1])):
        return along(first, subtract(call("mod", add(at[axis], sizes[1]), sum(sizes)), sizes[1]))
    return None


def _concatenate(eqn: JaxprEqn, at: At, *parts: Formula) -> Term:
    axis, branches = eqn.params["dimension"], []
    sizes = [shape_of(part)[axis] for part in parts]
    if len(parts) == 2 and 0 not in sizes and (rotated := _rotated(axis, at, *parts)):
        return rotated
    for part, size, end in zip(parts, sizes, accumulate(sizes)):
        if size != 0:
            own = ZERO if size == 1 else subtract(at[axis], end - size)
            test = compare(at[axis], EQUAL, end - 1) if size == 1 else compare(at[axis], LESS, end)
            branches.append((test, read(part, [*at[:axis], own, *at[axis + 1 :]])))
    return cases(branches[:-1], branches[-1][1]) if branches else ZERO


def _accumulated(eqn: JaxprEqn, total: Term) -> Term:
    dtype = eqn.outvars[0].aval.dtype
    return converted(total, dtypes.INT32, dtype) if dtype == dtypes.BOOL else wrapped_around(total, dtype)


def _reduction(name: str, eqn: JaxprEqn, at: At, x: Formula) -> Term | None:
    if name in ("all", "any") and eqn.invars[0].aval.dtype != dtypes.BOOL:
        return None
    bound = {axis: index(shape_of(x)[axis]) for axis in sorted(eqn.params["axes"])}
    total = reduce(name, list(bound.values()), read(x, merged(len(x.indices), bound, at)))
    return _accumulated(eqn, total) if name in ("sum", "prod") else total


def _cumulative(name: str, eqn: JaxprEqn, at: At, x: Formula) -> Term:
    axis = eqn.params["axis"]
    j = index(size := shape_of(x)[axis])
    start, stop = (at[axis], as_term(size)) if eqn.params["reverse"] else (ZERO, add(at[axis], 1))
    total = reduce_range(name, j, start, stop, read(x, [*at[:axis], j, *at[axis + 1 :]]))
    return _accumulated(eqn, total) if name in ("sum", "prod") else total


def _dot(eqn: JaxprEqn, at: At, x: Formula, y: Formula) -> Term:
    contracting, batch = eqn.params["dimension_numbers"]
    bound, free = [index(shape_of(x)[axis]) for axis in contracting[0]], iter(at[len(batch[0]) :])
    factors = [
        read(each, merged(len(each.indices), dict([*zip(summed, bound), *zip(shared, at)]), free))
        for each, summed, shared in zip((x, y), contracting, batch)
    ]
    return _accumulated(eqn, reduce("sum", bound, multiply(*factors)))


def _positions(window: Window, starts: At, offsets: At) -> list[Term]:
    axes = zip(starts, window.strides, offsets, window.dilation, strict=True)
    return [add(multiply(stride, start), multiply(gap, offset)) for start, stride, offset, gap in axes]


def _convolution(eqn: JaxprEqn, at: At, x: Formula, kernel: Formula) -> Term:
    params = eqn.params
    x_axes, kernel_axes, out_axes = params["dimension_numbers"]
    member, output, *places = [at[axis] for axis in out_axes]
    outputs, inputs, *sizes = [shape_of(kernel)[axis] for axis in kernel_axes]
    feature, offsets = index(inputs), list(map(index, sizes))
    weight = read(kernel, merged(len(at), dict(zip(kernel_axes, [output, feature, *offsets])), ()))

    def group(count: int) -> Term:
        return ZERO if count == 1 else call("floor_divide", output, outputs // count)

    member = add(multiply(member.data.size, group(params["batch_group_count"])), member)
    channel = add(multiply(inputs, group(params["feature_group_count"])), feature)
    names = ("window_strides", "padding", "lhs_dilation", "rhs_dilation")
    window = Window(tuple(sizes), *[params[name] for name in names])
    by_role = Formula(tuple([x.indices[axis] for axis in x_axes]), x.body)
    subscripts = [member, channel, *_positions(window, places, offsets)]
    inside, value = _padded(by_role, subscripts, [(0, 0, 0), (0, 0, 0), *window.padding_config])
    return _accumulated(eqn, reduce("sum", [feature, *offsets], multiply(inside, weight, value)))


def _pooling(name: str, eqn: JaxprEqn, at: At, x: Formula) -> Term:
    window, dtype = Window.of_params(eqn.params), eqn.outvars[0].aval.dtype
    offsets = list(map(index, window.sizes))
    inside, value = _padded(x, _positions(window, at, offsets), window.padding_config)
    if name == "sum":
        return _accumulated(eqn, reduce(name, offsets, multiply(inside, value)))
    fill = multiply(-1 if name == "max" else 1, INFINITY)
    if dtype not in dtypes.INEXACT:
        fill = as_term(int(dtypes.extremes(dtype)[name == "min"]))
    return reduce(name, offsets, cases([(inside, value)], fill))


def _sliding_windows(eqn: JaxprEqn, at: At, x: Formula) -> Term:
    rank = len(x.indices)
    return read(x, _positions(eqn.params["window"], at[rank:], at[:rank]))


def _overlap_add(eqn: JaxprEqn, at: At, x: Formula) -> Term:
    bound = list(map(index, shape_of(x)))
    places = _positions(eqn.params["window"], bound[len(at) :], bound[: len(at)])
    lands = multiply(*[compare(place, EQUAL, i) for place, i in zip(places, at)])
    # With the offsets innermost, it is they that the equations eliminate, and the strides need no division.
    return reduce("sum", bound[len(at) :] + bound[: len(at)], multiply(lands, read(x, bound)))


STRUCTURE_RULES: dict[str, Rule] = {
    "broadcast_in_dim": lambda eqn, at, x: broadcast(x, [at[i] for i in eqn.params["broadcast_dimensions"]]),
    "transpose": lambda eqn, at, x: read(x, merged(len(at), dict(zip(eqn.params["permutation"], at)), ())),
    "iota": lambda eqn, at: wrapped_around(at[eqn.params["dimension"]], eqn.params["dtype"]),
    "dim_as_value": lambda eqn, at: as_term(eqn.params["dim"]),
    "reshape": _reshape,
    "squeeze": _reshape,
    "slice": _slice,
    "rev": _reverse,
    "pad": _pad,
    "concatenate": _concatenate,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "sliding_windows": _sliding_windows,
    "overlap_add": _overlap_add,
    "reduce_and": partial(_reduction, "all"),
    "reduce_or": partial(_reduction, "any"),
    **{name: partial(_reduction, name) for name in ("argmax", "argmin")},
    **{f"reduce_{name}": partial(_reduction, name) for name in ("sum", "prod", "max", "min")},
    **{f"cum{name}": partial(_cumulative, name) for name in ("sum", "prod", "max", "min")},
    **{f"reduce_window_{name}": partial(_pooling, name) for name in ("sum", "max", "min")},
}
