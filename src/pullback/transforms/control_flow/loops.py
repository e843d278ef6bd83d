"""The loops that users write: they trace the body, check its carries and bind a primitive."""

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dimensions import Dimension, at_most, is_symbolic, larger
from pullback.core.jaxpr import Jaxpr
from pullback.core.pytree import PyTreeDef, tree_flatten, tree_map, treedef_tuple
from pullback.core.staging import hoist_tracers
from pullback.core.tracebacks import hiding_frames
from pullback.core.tracing import is_concrete, known_value
from pullback.core.types import ShapedArray, as_shape, canonical_axis
from pullback.core.values import Array, as_array, to_user
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, pad, slice_in_dim
from pullback.primitives.structure import iota, moveaxis, reshape, rev, squeeze
from pullback.primitives.varying import vary
from pullback.transforms.arguments import (
    Function,
    call_plainly,
    check_callable,
    flatten_arrays,
    leaf_paths,
    trace_function,
)
from pullback.transforms.batching import mapped_aval, vmap
from pullback.transforms.control_flow.divergence import diverging, with_varying_results
from pullback.transforms.control_flow.scan_primitive import scan_p
from pullback.transforms.control_flow.while_primitive import while_p, while_params

_NO_KEYWORDS = tree_flatten({})[1]


def arguments_tree(*treedefs: PyTreeDef) -> PyTreeDef:
    """Return the structure of `(args, kwargs)` for positional arguments of these structures."""
    return treedef_tuple([treedef_tuple(treedefs), _NO_KEYWORDS])


def _settled_carries(
    name: str,
    carries: list[Array],
    treedef: PyTreeDef,
    trace: Callable[[list[ShapedArray]], tuple[Jaxpr, PyTreeDef]],
) -> tuple[list[Array], Jaxpr]:
    """Trace a body until its carries have the dtypes, if they are weak, and the mesh axes that it returns.

    `trace` gives the jaxpr, whose first results are the carries, and the structure of those.
    """
    while True:
        jaxpr, found = trace([carry.aval for carry in carries])
        if found != treedef:
            if name == "fori_loop":  # The counter and the bound come before the user's carry.
                treedef, found = treedef.children()[-1], found.children()[-1]
            raise TypeError(
                f"{name} body function carry input and carry output must have the same pytree structure, but "
                f"the carry enters as {treedef} and leaves as {found}. "
                "Return the same containers that come in."
            )
        promoted = [
            convert(x, *dtypes.join((x.dtype, True), (out.dtype, out.weak_type)))
            if x.weak_type and x.dtype is not out.dtype and out.dtype in dtypes.ANY
            else x
            for x, out in zip(carries, jaxpr.out_avals)
        ]
        promoted = [vary(x, out.varying) for x, out in zip(promoted, jaxpr.out_avals)]
        if all(new is old or new.aval is old.aval for new, old in zip(promoted, carries)):
            break
        carries = promoted
    for position, (carry, leaving) in enumerate(zip(carries, jaxpr.out_avals)):
        if not carry.aval.matches(leaving):
            leaf = leaf_paths(treedef)[position]
            leaf = leaf.partition("]")[2] if name == "fori_loop" else leaf
            raise TypeError(
                f"{name} body function carry input and carry output must have equal types, but carry{leaf} "
                f"enters as {carry.aval} and leaves as {leaving}.\n"
                f"Start it as {leaving}, or have the body return {carry.aval}."
            )
    return carries, with_varying_results(jaxpr, tuple([carry.aval.varying for carry in carries]))


def _scan_length(xs: Sequence[Array], length: Any) -> int:
    if any(not x.shape for x in xs):
        raise ValueError(
            f"scan got value with no leading axis to scan over: {', '.join(str(x.aval) for x in xs)}. "
            "Close over a scalar that all steps share, and give a number of steps as length=."
        )
    lengths = {x.shape[0] for x in xs} | (set() if length is None else set(as_shape(length)))
    if not lengths:
        raise ValueError("scan got no values to scan over and `length` not provided. Give one or the other.")
    if len(lengths) > 1 or min(lengths) < 0:
        raise ValueError(
            f"scan got values with different leading axis sizes: {', '.join(str(x.aval) for x in xs)}"
            f"{'' if length is None else f', and length={length}'}. All must be the same non-negative number."
        )
    return lengths.pop()


def _scan(
    name: str, f: Function, call: Function, init: Any, xs: Any, length: Any, reverse: bool, unroll: int | bool
) -> Any:
    check_callable(name, f)
    if operator.index(unroll) < 0:
        raise ValueError(f"{name}: `unroll` must be a `bool` or a non-negative `int`, got {unroll}.")
    carries, carry_tree = flatten_arrays(init, f"{name}: init")
    arrays, x_tree = flatten_arrays(xs, f"{name}: xs")
    length = _scan_length(arrays, length)
    if settings.disable_jit and length:
        ys = []
        for position in reversed(range(length)) if reverse else range(length):
            init, y = call(f, (init, x_tree.unflatten([x[position] for x in arrays])), {})
            ys.append(y)
        return init, tree_map(
            lambda *ys: concatenate([as_array(y)[None] for y in ys], 0), *ys[:: -1 if reverse else 1]
        )
    in_tree, slices = arguments_tree(carry_tree, x_tree), [mapped_aval(length, 0, x.aval) for x in arrays]
    out_trees: list[PyTreeDef] = []

    def trace(avals: list[ShapedArray]) -> tuple[Jaxpr, PyTreeDef]:
        jaxpr, out_tree = trace_function(name, f, in_tree, avals + slices, call)
        out_trees[:] = out_tree.children()
        if len(out_trees) != 2:
            raise TypeError(
                f"{name} body output must be a pair (carry, y), got {out_tree}. "
                "Return None for y if there is none."
            )
        return jaxpr, out_trees[0]

    carries, jaxpr = _settled_carries(name, carries, carry_tree, trace)
    jaxpr, consts = hoist_tracers(jaxpr)
    counts = {"num_consts": len(consts), "num_carry": len(carries)}
    outs = scan_p.bind(
        *consts, *carries, *arrays, jaxpr=jaxpr, length=length, reverse=bool(reverse), unroll=unroll, **counts
    )
    return treedef_tuple(out_trees).unflatten(builtins.map(to_user, outs))


@hiding_frames
def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> Any:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the last carry and the stacked `y`s.

    `unroll` and `_split_transpose` are hints for XLA that change no result, and are not needed here.
    """
    return _scan("scan", f, call_plainly, init, xs, length, reverse, unroll)


def _while(name: str, test: Function, body: Function, call: Function, init: Any) -> Any:
    check_callable(name, test)
    check_callable(name, body)
    # Python cannot run the loop if members of a batch disagree on the test.
    while settings.disable_jit and is_concrete(running := test(init)):
        if not running:
            return init
        init = call(body, (init,), {})
    carries, treedef = flatten_arrays(init, f"{name}: init_val")
    in_tree = arguments_tree(treedef)
    while True:  # Where devices disagree on the test, all carries come to differ.
        carries, body_jaxpr = _settled_carries(
            name, carries, treedef, lambda avals: trace_function(name, body, in_tree, avals, call)
        )
        test_jaxpr, test_tree = trace_function(name, test, in_tree, [carry.aval for carry in carries])
        axes = frozenset().union(*[aval.varying for aval in test_jaxpr.out_avals])
        if all(axes <= carry.aval.varying for carry in carries):
            break
        carries = [vary(carry, axes) for carry in carries]
    if test_tree.structure is not None or (test_jaxpr.out_avals[0].shape, test_jaxpr.out_avals[0].dtype) != (
        (),
        dtypes.BOOL,
    ):
        raise TypeError(
            "cond_fun must return a boolean scalar, but got "
            f"{test_tree.unflatten(builtins.map(str, test_jaxpr.out_avals))}. "
            "Compare, or reduce with jnp.any or jnp.all."
        )
    test_jaxpr, test_consts = hoist_tracers(test_jaxpr)
    body_jaxpr, body_consts = hoist_tracers(body_jaxpr)
    test_jaxpr, body_jaxpr = diverging((test_jaxpr, body_jaxpr), axes)
    outs = while_p.bind(*test_consts, *body_consts, *carries, **while_params(test_jaxpr, body_jaxpr))
    return treedef.unflatten(builtins.map(to_user, outs))


@hiding_frames
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Replace the value by `body_fun(value)` for as long as `cond_fun(value)` holds, and return it."""
    return _while("while_loop", cond_fun, body_fun, call_plainly, init_val)


def _counted_step(body: Function, args: Sequence[Any], _: object) -> Any:
    (counter, value), _ = args
    return (counter + 1, body(counter, value)), None


def _bounded_step(body: Function, args: Sequence[Any], _: object) -> Any:
    [(counter, upper, value)] = args
    return counter + 1, upper, body(counter, value)


def _below_bound(state: Any) -> Any:
    return state[0] < state[1]


@hiding_frames
def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Replace the value by `body_fun(i, value)` for each `i` from `lower` up to `upper`, and return it."""
    if is_symbolic(lower, upper) and all(type(bound) in (int, Dimension) for bound in (lower, upper)):
        state, length = (as_array(lower), init_val), larger(upper - lower, 0)
        return _scan("fori_loop", body_fun, _counted_step, state, None, length, False, unroll or 1)[0][1]
    bounds = as_array(lower), as_array(upper)
    strong = {bound.dtype for bound in bounds if not bound.weak_type}
    if len(strong) > 1 or any(bound.shape for bound in bounds):
        raise TypeError(
            "lower and upper arguments to fori_loop must be scalars that have equal types, got "
            f"{bounds[0].aval} and {bounds[1].aval}. Convert one of them."
        )
    dtype, weak = dtypes.join(*[(bound.dtype, bound.weak_type) for bound in bounds])
    first, last = known_value(bounds[0]), known_value(bounds[1])
    if first is not None and last is not None and dtype in dtypes.INTEGER:
        start = (
            as_array(int(first))
            if weak
            else Array(first.aval.update(dtype=dtype, weak_type=False), first.concrete("index").astype(dtype))
        )
        length = max(int(last) - int(first), 0)
        if settings.disable_jit and not length:
            return init_val
        return _scan(
            "fori_loop", body_fun, _counted_step, (start, init_val), None, length, False, unroll or 1
        )[0][1]
    if unroll not in (None, False, 1):
        raise ValueError("Can only use `unroll` in `fori_loop` if the loop bounds are statically known.")
    bounded = (*[convert(bound, dtype, weak) for bound in bounds], init_val)
    return _while("fori_loop", _below_bound, body_fun, _bounded_step, bounded)[2]


def _mapped_step(f: Function, args: Sequence[Any], _: object) -> Any:
    return (), f(args[1])


def _batched_step(f: Function, args: Sequence[Any], _: object) -> Any:
    return (), vmap(f)(args[1])


@hiding_frames
def map(f: Function, xs: Any, *, batch_size: int | None = None) -> Any:
    """Return `f` of each slice along the first axis of `xs`, stacked; with `batch_size`, so many at once."""
    if batch_size is None:
        return _scan("map", f, _mapped_step, (), xs, None, False, 1)[1]
    arrays, treedef = flatten_arrays(xs, "map: xs")
    length = _scan_length(arrays, None)
    if batch_size <= 0 or at_most(length, batch_size):
        return vmap(f)(xs)
    whole = length - length % batch_size
    batches = [
        reshape(slice_in_dim(x, 0, whole), (whole // batch_size, batch_size, *x.shape[1:])) for x in arrays
    ]
    ys = _scan("map", f, _batched_step, (), treedef.unflatten(batches), None, False, 1)[1]
    parts = [tree_map(lambda y: reshape(y, (whole, *y.shape[2:])), ys)]
    if whole != length:
        parts.append(vmap(f)(treedef.unflatten([slice_in_dim(x, whole, length) for x in arrays])))
    return tree_map(lambda *ys: concatenate(ys, 0), *parts)


@hiding_frames
def associative_scan(fn: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Return the running combination of `elems` by the associative `fn`, in log depth (Blelloch 1990)."""
    check_callable("associative_scan", fn)
    arrays, treedef = flatten_arrays(elems, "associative_scan: elems")
    axis = canonical_axis(axis, arrays[0].ndim)
    if len({x.shape[axis] for x in arrays}) > 1:
        raise ValueError(
            "Array inputs to associative_scan must have the same first dimension, got "
            f"{[x.shape for x in arrays]}."
        )

    def combined(left: list[Array], right: list[Array]) -> list[Array]:
        return flatten_arrays(
            fn(treedef.unflatten(left), treedef.unflatten(right)), "associative_scan: the result"
        )[0]

    def part(xs: list[Array], start: int, stop: int, step: int = 1) -> list[Array]:
        return [slice_in_dim(x, start, stop, axis, step) for x in xs]

    def spread(x: Array, first: int, length: int) -> Array:
        edges = (first, length - first - 2 * x.shape[axis] + 1, 1)
        return pad(x, 0, [edges if at == axis else (0, 0, 0) for at in range(x.ndim)])

    def running(xs: list[Array]) -> list[Array]:
        length = xs[0].shape[axis]
        if is_symbolic(length):  # The depth of the tree is not known, so the elements join one by one.
            rows = [moveaxis(x, axis, 0) for x in part(xs, 1, length)]

            def step(totals: list[Array], row: list[Array]) -> Any:
                totals = combined(
                    totals, [reshape(x, total.shape) for x, total in zip(row, totals, strict=True)]
                )
                return totals, [squeeze(total, [axis]) for total in totals]

            first = part(xs, 0, 1)
            return [
                concatenate([x, moveaxis(y, 0, axis)], axis)
                for x, y in zip(first, scan(step, first, rows)[1])
            ]
        if length < 2:
            return xs
        odd = running(combined(part(xs, 0, length - 1, 2), part(xs, 1, length, 2)))
        even = part(xs, 0, 1)
        if length > 2:
            later = combined(part(odd, 0, (length - 1) // 2), part(xs, 2, length, 2))
            even = [concatenate(pair, axis) for pair in zip(even, later, strict=True)]
        return [
            select(
                iota(dtypes.INT32, x.shape, axis) & 1 == 0,
                spread(at_even, 0, length),
                spread(at_odd, 1, length),
            )
            for x, at_even, at_odd in zip(xs, even, odd, strict=True)
        ]

    flipped = [axis] if reverse else []
    return treedef.unflatten([rev(y, flipped) for y in running([rev(x, flipped) for x in arrays])])
