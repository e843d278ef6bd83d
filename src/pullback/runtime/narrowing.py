"""Pushes slices back through the equations before them, so that only what they keep is computed.

Fusion does that for formulas. This pass on jaxprs also reaches through reductions, products and convolutions,
whose results are otherwise made whole. One backward sweep finds the box that is needed of each variable.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import lcm, prod
from operator import add
from typing import Any, NamedTuple

from pullback.core.dimensions import is_symbolic, typical
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Var, per_jaxpr
from pullback.core.primitive import builtin_primitives
from pullback.core.types import Shape
from pullback.primitives.base import without
from pullback.primitives.elementwise import Elementwise
from pullback.primitives.reductions import ArgExtreme, Cumulative
from pullback.primitives.slicing import slice_p
from pullback.primitives.structure import Reduction
from pullback.primitives.windows import Pooling, dilated

# The start and the end along each axis that is not needed whole.
Box = dict[int, tuple[int, int]]

# An equation is narrowed if that spares at least half of a result of this many elements.
_SMALLEST = 64
_CUSTOM = ("custom_jvp_call", "custom_vjp_call")


class _Part(NamedTuple):
    """How an equation makes the part `made` of its result: from these parts of operands, with new params."""

    made: Box
    operands: Sequence[Box]
    changes: dict[str, Any] = {}  # noqa: RUF012 (it is never changed)


def _cropped(shape: Shape, box: Box) -> Shape:
    return tuple([box[axis][1] - box[axis][0] if axis in box else size for axis, size in enumerate(shape)])


def _along(box: Box, axes: Sequence[int | None]) -> Box:
    """Return an operand's box, given for each of the result's axes the operand's that it is."""
    return {own: span for axis, span in box.items() if (own := axes[axis]) is not None}


def _on(box: Box, keep: Callable[[int], Any]) -> Box:
    return {axis: span for axis, span in box.items() if keep(axis)}


def _elementwise(box: Box, *shapes: Shape, **_: Any) -> _Part:
    return _Part(box, [_on(box, lambda axis: shape and shape[axis] != 1) for shape in shapes])  # noqa: B023


def _broadcast(box: Box, x: Shape, /, *, shape: Shape, broadcast_dimensions: Shape) -> _Part:
    own = {at: box[axis] for at, axis in enumerate(broadcast_dimensions) if axis in box and x[at] != 1}
    return _Part(box, [own], {"shape": _cropped(shape, box)})


def _reverse(box: Box, x: Shape, *, dimensions: Shape) -> _Part:
    box = _on(box, lambda axis: not is_symbolic(x[axis]))
    flipped = {axis: (x[axis] - box[axis][1], x[axis] - box[axis][0]) for axis in dimensions if axis in box}
    return _Part(box, [box | flipped])


def _reshape(box: Box, x: Shape, *, new_sizes: Shape, **_: Any) -> _Part:
    made, own = Box(), Box()
    # Two axes correspond if as many elements come before each; the box grows to whole rows of both.
    leading = {prod(x[:axis]): axis for axis, size in enumerate(x) if size != 1}
    for axis, (start, end) in box.items():
        if (partner := leading.get(prod(new_sizes[:axis]))) is not None and new_sizes[axis] != 1:
            row, own_row = prod(new_sizes[axis + 1 :]), prod(x[partner + 1 :])
            if row == own_row:
                made[axis] = own[partner] = start, end
            elif not is_symbolic(row, own_row):
                unit = lcm(row, own_row)
                first, last = start * row // unit * unit, -(-end * row // unit) * unit
                made[axis], own[partner] = (first // row, last // row), (first // own_row, last // own_row)
    return _Part(made, [own], {"new_sizes": _cropped(new_sizes, made)})


def _slice(box: Box, x: Shape, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> _Part:
    box, own = _on(box, lambda axis: not is_symbolic(start_indices[axis])), Box()
    starts, limits = list(start_indices), list(limit_indices)
    for axis, (start, limit, step) in enumerate(zip(start_indices, limit_indices, strides or (1,) * len(x))):
        if axis in box:
            start, limit = start + box[axis][0] * step, start + (box[axis][1] - 1) * step + 1
        if not is_symbolic(start, limit):
            own[axis], starts[axis], limits[axis] = (start, limit), 0, limit - start
    return _Part(box, [own], {"start_indices": tuple(starts), "limit_indices": tuple(limits)})


def _within(span: tuple[int, int], first: int, size: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the part of an array of `size`, placed at `first`, that lies in a span; and its padding."""
    # One element is kept even if none is needed, which spares all rules the empty case. The padding drops it.
    start = min(max(span[0] - first, 0), size - 1)
    end = max(min(span[1] - first, size), start + 1)
    return (start, end), (first + start - span[0], span[1] - first - end)


def _pad(box: Box, x: Shape, _: Shape, *, padding_config: Any) -> _Part:
    box = _on(
        box, lambda axis: not padding_config[axis][2] and not is_symbolic(x[axis], padding_config[axis][0])
    )
    own, padding = Box(), list(padding_config)
    for axis, span in box.items():
        own[axis], edges = _within(span, padding_config[axis][0], x[axis])
        padding[axis] = (*edges, 0)
    return _Part(box, [own, {}], {"padding_config": tuple(padding)})


def _concatenate(box: Box, *parts: Shape, dimension: int) -> _Part:
    lengths = [part[dimension] for part in parts]
    if dimension not in box or is_symbolic(*lengths):
        box = _on(box, lambda axis: axis != dimension)
        return _Part(box, [box] * len(parts))
    spans = [
        tuple(min(max(edge - first, 0), length) for edge in box[dimension])
        for first, length in zip(accumulate(lengths, initial=0), lengths)
    ]
    return _Part(box, [box | {dimension: (start, end)} for start, end in spans])


def _product(box: Box, x: Shape, y: Shape, *, dimension_numbers: Any, **_: Any) -> _Part:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    rows, columns = without(range(len(x)), x_summed + x_batch), without(range(len(y)), y_summed + y_batch)
    axes = [*x_batch, *rows, *[None] * len(columns)], [*y_batch, *[None] * len(rows), *columns]
    return _Part(box, [_along(box, own) for own in axes])


def _under_windows(span: tuple[int, int], size: int, reach: int, stride: int, low: int) -> Any:
    """Return the part of an axis that some windows of this reach cover, and the padding that they need."""
    return _within((span[0] * stride, (span[1] - 1) * stride + reach), low, size)


def _convolution(box: Box, x: Shape, kernel: Shape, **params: Any) -> _Part:
    (lhs, rhs, out), padding = params["dimension_numbers"], list(params["padding"])
    made, own, own_kernel = Box(), Box(), Box()
    if out[0] in box and params["batch_group_count"] == 1:
        made[out[0]] = own[lhs[0]] = box[out[0]]
    if out[1] in box and params["batch_group_count"] == params["feature_group_count"] == 1:
        made[out[1]] = own_kernel[rhs[0]] = box[out[1]]
    for at, (axis, source, width) in enumerate(zip(out[2:], lhs[2:], rhs[2:], strict=True)):
        sizes = (
            x[source],
            dilated(kernel[width], params["rhs_dilation"][at]),
            params["window_strides"][at],
            padding[at][0],
        )
        if axis in box and params["lhs_dilation"][at] == 1 and not is_symbolic(*sizes):
            made[axis] = box[axis]
            own[source], padding[at] = _under_windows(box[axis], *sizes)
    return _Part(made, [own, own_kernel], {"padding": tuple(padding)})


def _pooling(box: Box, x: Shape, **params: Any) -> _Part:
    made, own, padding = Box(), Box(), list(params["padding"])
    for axis, span in box.items():
        reach = dilated(params["window_dimensions"][axis], params["window_dilation"][axis])
        sizes = x[axis], reach, params["window_strides"][axis], padding[axis][0]
        if params["base_dilation"][axis] == 1 and not is_symbolic(*sizes):
            made[axis] = span
            own[axis], padding[axis] = _under_windows(span, *sizes)
    return _Part(made, [own], {"padding": tuple(padding)})


def _without_axes(box: Box, x: Shape, axes: Shape) -> _Part:
    return _Part(box, [_along(box, without(range(len(x)), axes))])


def _running(box: Box, x: Shape, *, axis: int, reverse: bool) -> _Part:
    box = _on(box, lambda other: other != axis) | (
        {axis: (0, box[axis][1])} if axis in box and not reverse else {}
    )
    return _Part(box, [box])


_RULES: dict[str | type, Callable[..., _Part]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolution,
    "dot_general": _product,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "squeeze": lambda box, x, *, dimensions: _without_axes(box, x, dimensions),
    "transpose": lambda box, x, *, permutation: _Part(box, [_along(box, permutation)]),
    ArgExtreme: lambda box, x, *, axes, **_: _without_axes(box, x, axes),
    Cumulative: _running,
    Elementwise: _elementwise,
    Pooling: _pooling,
    Reduction: lambda box, x, *, axes: _without_axes(box, x, axes),
}


def _part(eqn: JaxprEqn, box: Box) -> _Part | None:
    """Return how to make less of an equation's result, if that is possible and pays."""
    primitive, shapes = eqn.primitive, [atom.aval.shape for atom in eqn.invars]
    name = primitive.name if builtin_primitives.get(primitive.name) is primitive else ""
    rule = next((_RULES[key] for key in (name, *type(primitive).__mro__) if key in _RULES), None)
    if (
        rule is None
        or primitive.multiple_results
        or not all(atom.aval.size for atom in (*eqn.invars, *eqn.outvars))
    ):
        return None
    part, whole = rule(box, *shapes, **eqn.params), eqn.outvars[0].aval
    largest = max(typical(atom.aval.size) for atom in (*eqn.invars, *eqn.outvars))
    pays = largest >= _SMALLEST and 2 * typical(prod(_cropped(whole.shape, part.made))) <= typical(whole.size)
    return part if pays or primitive is slice_p else None


def _called(eqn: JaxprEqn) -> Jaxpr | None:
    """Return the program that an equation merely calls."""
    if eqn.primitive.name in ("jit", "remat2") and not eqn.params.get("differentiated"):
        return eqn.params.get("jaxpr")
    return eqn.params.get("call_jaxpr") if eqn.primitive.name in _CUSTOM else None


@per_jaxpr
def _cuts_deeply(jaxpr: Jaxpr) -> bool:
    return any(
        typical(eqn.invars[0].aval.size) >= 2 * typical(eqn.outvars[0].aval.size)
        if eqn.primitive is slice_p
        else (inner := _called(eqn)) and _cuts_deeply(inner)
        for eqn in jaxpr.eqns
    )


def _flattened(jaxpr: Jaxpr) -> Jaxpr:
    """Return the program with the equations of its calls in their place."""
    eqns, constants = list[JaxprEqn](), dict[Var, Any]()

    def visit(jaxpr: Jaxpr, operands: Sequence[Atom], source: Any) -> list[Atom]:
        constants.update(zip(jaxpr.constvars, jaxpr.consts, strict=True))
        atoms: dict[Var, Atom] = dict(zip(jaxpr.invars, operands, strict=True))

        def read(names: Sequence[Atom]) -> list[Atom]:
            return [atoms.get(name, name) if isinstance(name, Var) else name for name in names]

        for eqn in jaxpr.eqns:
            invars, line = read(eqn.invars), eqn.source_info or source
            if inner := _called(eqn):
                results: Sequence[Atom] = visit(inner, invars, line)
            else:
                results = outvars = [Var(var.aval) for var in eqn.outvars]
                eqns.append(JaxprEqn(invars, outvars, eqn.primitive, eqn.params, eqn.effects, line))
            atoms.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    outvars = visit(jaxpr, jaxpr.invars, None)
    return jaxpr.replace(
        constvars=list(constants), consts=list(constants.values()), outvars=outvars, eqns=eqns
    )


def narrowed(jaxpr: Jaxpr) -> Jaxpr:
    """Return a program with the same results that computes little which its slices would drop."""
    if not _cuts_deeply(jaxpr):
        return jaxpr
    flat, needed, parts = _flattened(jaxpr), dict[Var, Box](), dict[JaxprEqn, _Part | None]()

    def need(atom: Atom, box: Box) -> None:
        if isinstance(atom, Var) and all(start < end for start, end in box.values()):
            known = needed.get(atom, box)
            needed[atom] = {
                axis: (min(start, known[axis][0]), max(end, known[axis][1]))
                for axis, (start, end) in box.items()
                if axis in known
            }

    for atom in flat.outvars:
        need(atom, {})
    for eqn in reversed(flat.eqns):
        if eqn.effects or any(var in needed for var in eqn.outvars):
            box = needed.get(eqn.outvars[0], {}) if eqn.outvars else {}
            part = parts[eqn] = _part(eqn, box) if box or eqn.primitive is slice_p else None
            for position, atom in enumerate(eqn.invars):
                need(atom, part.operands[position] if part else {})
    if not any(part and part.made for part in parts.values()):
        return jaxpr
    return flat.replace(eqns=_rewritten(reversed(parts.items())))


def _rewritten(parts: Iterable[tuple[JaxprEqn, _Part | None]]) -> list[JaxprEqn]:
    eqns: list[JaxprEqn] = []
    # For each narrowed variable, the one that holds a part of it, and which.
    held: dict[Var, tuple[Var, Box]] = {}

    def fetched(atom: Atom, box: Box, eqn: JaxprEqn) -> Atom:
        source, made = held.get(atom, (atom, {})) if isinstance(atom, Var) else (atom, {})
        shape = _cropped(atom.aval.shape, box)
        if shape == source.aval.shape:
            return source
        starts = tuple(
            [box[axis][0] - made.get(axis, (0,))[0] if axis in box else 0 for axis in range(len(shape))]
        )
        params = {"start_indices": starts, "limit_indices": tuple(map(add, starts, shape)), "strides": None}
        eqns.append(
            JaxprEqn(
                [source], [var := Var(atom.aval.update(shape))], slice_p, params, source_info=eqn.source_info
            )
        )
        return var

    for eqn, part in parts:
        if part is None:
            eqns.append(eqn)
            continue
        [out] = eqn.outvars
        pairs = zip(eqn.invars, part.operands, strict=True)
        operands = [
            fetched(atom, box, eqn) for atom, box in pairs if all(start < end for start, end in box.values())
        ]
        if _cropped(out.aval.shape, part.made) != out.aval.shape:
            whole, out = out, Var(out.aval.update(_cropped(out.aval.shape, part.made)))
            held[whole] = out, part.made
        eqns.append(eqn.replace(invars=operands, outvars=[out], params=eqn.params | part.changes))
    return eqns
