"""Vectorisation: each value stands for a whole batch, which lies along one axis of an array."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, as_flags
from pullback.core.primitive import BatchAxis, Primitive
from pullback.core.pytree import PyTreeDef, broadcast_prefix, tree_flatten
from pullback.core.staging import stage
from pullback.core.tracebacks import hide_frames
from pullback.core.tracing import NamedAxis, Trace, Tracer, TraceTag, ambient
from pullback.core.types import ShapedArray, canonical_axis
from pullback.core.values import Array, Value, as_array, to_user
from pullback.primitives.base import inserted
from pullback.primitives.structure import batch_at
from pullback.transforms.arguments import Function, argument_names, check_callable, leaf_paths, like, name_of

Dims = tuple[int | None, ...]
# The name of every axis that its user did not name.
NO_AXIS_NAME = object()


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """Return the type of one member of a batch."""
    return aval if axis is None else aval.update(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """Return the type of a batch of `size` values."""
    return aval if axis is None else aval.update(inserted(aval.shape, axis, size))


class BatchTracer(Tracer):
    """One member of the batch that lies along the axis `batch_dim` of `val`."""

    __slots__ = ("batch_dim", "val")
    carried = ("val",)
    _trace: BatchTrace

    def __init__(self, trace: BatchTrace, val: Any, batch_dim: int) -> None:
        self._trace, self.val, self.batch_dim = trace, val, batch_dim
        self.aval = mapped_aval(trace.axis.size, batch_dim, val.aval)

    def origin(self) -> str:
        return f"The value differs between the {self._trace.axis.size} members of a batch of vmap."


class BatchTrace(Trace):
    """Applies each primitive's batching rule under the parent trace."""

    name = "vmap"

    def __init__(self, parent_trace: Trace, axis: BatchAxis) -> None:
        self.parent_trace, self.axis, self.tag = parent_trace, axis, axis.tag

    def split(self, value: Any) -> tuple[Any, int | None]:
        """Return the whole batch and its axis, or an unbatched value and None."""
        if type(value) is BatchTracer and value._trace.tag is self.tag:
            return value.val, value.batch_dim
        return value, None

    def join(self, value: Any, dim: int | None) -> Any:
        """Undo `split`."""
        return value if dim is None else BatchTracer(self, as_array(value), dim)

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        xs, dims = zip(*map(self.split, args), strict=True) if args else ((), ())
        if dims.count(None) == len(dims) and not primitive.always_batches:
            return self.parent_trace.process_primitive(primitive, args, params)
        if primitive.batch is None:
            raise primitive.missing("Batching rule", "batching.primitive_batchers")
        out, dim = self.parent_trace.call(primitive.batch, self.axis, xs, dims, **params)
        return list(map(self.join, out, dim)) if primitive.multiple_results else self.join(out, dim)


def batch_flat(
    function: Callable[..., Sequence[Any]], axis: BatchAxis, xs: Sequence[Any], dims: Sequence[int | None]
) -> tuple[list[Any], Dims]:
    """Return a flat function's results for a whole batch, and their batch axes."""
    trace, outer = BatchTrace(ambient.trace, axis), ambient.axes
    if axis.name is not NO_AXIS_NAME:
        ambient.axes = (*outer, NamedAxis(axis.name, axis.size))
    try:
        with trace:
            pairs = [trace.split(out) for out in function(*map(trace.join, xs, dims))]
    finally:
        ambient.axes = outer
    return [out for out, _ in pairs], tuple([dim for _, dim in pairs])


def batch_jaxpr(
    jaxpr: Jaxpr, axis: BatchAxis, dims: Sequence[int | None], in_front: bool | Sequence[bool] = False
) -> tuple[Jaxpr, Dims]:
    """Return the batched program and its results' axes. Those marked `in_front` are batched along axis 0."""
    return _batch_jaxpr(jaxpr, axis.name, axis.size, tuple(dims), as_flags(in_front, len(jaxpr.outvars)))


@per_jaxpr
def _batch_jaxpr(jaxpr: Jaxpr, name: Hashable, size: int, dims: Dims, in_front: Flags) -> tuple[Jaxpr, Dims]:
    out_dims: list[int | None] = []

    def batched(*xs: Array) -> list[Array]:
        outs, found = batch_flat(jaxpr_as_fun(jaxpr), BatchAxis(name, size, TraceTag()), xs, dims)
        out_dims.extend(0 if flag else dim for flag, dim in zip(in_front, found, strict=True))
        return [batch_at(out, dim, size) if flag else out for out, dim, flag in zip(outs, found, in_front)]

    avals = [unmapped_aval(size, dim, aval) for dim, aval in zip(dims, jaxpr.in_avals, strict=True)]
    return stage(batched, avals), tuple(out_dims)


def batched_flags(dims: Sequence[int | None]) -> Flags:
    """Tell which values are batched."""
    return tuple([dim is not None for dim in dims])


def front_dims(flags: Sequence[bool]) -> Dims:
    """Return the batch axes of values that are batched in front or not at all."""
    return tuple([0 if flag else None for flag in flags])


def to_front(
    axis: BatchAxis, xs: Sequence[Any], dims: Sequence[int | None], flags: Sequence[bool]
) -> list[Any]:
    """Return the values, of which the flagged ones have a leading batch axis."""
    return [batch_at(x, dim, axis.size) if flag else x for x, dim, flag in zip(xs, dims, flags, strict=True)]


def axes_of_leaves(parameter: str, axes: Any, treedef: PyTreeDef, call: str = "vmap") -> list[int | None]:
    """Return the axis of each leaf, given a prefix of the tree."""
    if axes is None or type(axes) is int:
        return [axes] * treedef.num_leaves
    try:
        return broadcast_prefix(axes, treedef, is_leaf=lambda axis: axis is None)
    except ValueError as error:
        raise ValueError(
            f"{call} {parameter} specification must be a tree prefix of the corresponding value, got {axes} "
            f"for {treedef}.\n{error}"
        ) from None


def batch_size(
    leaves: list[Any],
    dims: list[int | None],
    given: int | None,
    names: Callable[[], list[str]],
    call: str = "vmap",
) -> int:
    """Return the size of the batch, and make the mapped leaves arrays and their axes non-negative."""
    sizes = {} if given is None else {given: -1}
    for position, dim in enumerate(dims):
        if dim is not None:
            try:
                x = leaves[position] = as_array(leaves[position])
            except TypeError as error:
                raise TypeError(
                    f"{error}\n{call} was to map it as {names()[position]}. Give None in in_axes to pass it "
                    "on as it is."
                ) from None
            if not -x.ndim <= dim < x.ndim:
                raise ValueError(
                    f"{call} was requested to map its argument {names()[position]} along axis {dim}, which "
                    f"implies that its rank should be at least {max(dim + 1, -dim)}, but is only {x.ndim} "
                    f"(its shape is {x.shape}). Give None in in_axes for an argument that the whole batch "
                    "shares. A list counts as several arguments: make it one with jnp.array or jnp.stack."
                )
            dims[position] = dim % x.ndim
            sizes.setdefault(x.shape[dim], position)
    if not sizes:
        raise ValueError(f"{call} must have at least one non-None value in in_axes, or be given axis_size.")
    if len(sizes) > 1:
        found = (
            f"  * axis {dims[at]} of {names()[at]}, of type {leaves[at].aval}, has size {size}"
            if at >= 0
            else f"  * axis_size is {size}"
            for size, at in sizes.items()
        )
        raise ValueError(
            f"{call} got inconsistent sizes for array axes to be mapped:\n" + "\n".join(found) + "\n"
            "Give None in in_axes for an argument that the whole batch shares."
        )
    return next(iter(sizes))


def vmap(
    fun: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
) -> Any:
    """Return the function that applies `fun` to each member of a batch, in whole-array operations.

    `in_axes` and `out_axes` say where the batch lies in each argument and result, or None if it is absent.
    Keyword arguments are batched along axis 0. `spmd_axis_name` concerns only placement, and is not needed.
    """
    check_callable("vmap", fun)
    in_axes = tuple(in_axes) if type(in_axes) is list else in_axes
    for parameter, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(type(axis) is int for axis in tree_flatten(axes)[0]) or type(in_axes) is dict:
            raise TypeError(
                f"vmap {parameter} must be an int, None, or a tuple of pytrees of those, but got {axes}."
            )

    @like(fun)
    def vmapped(*args: Any, **kwargs: Any) -> Any:
        try:
            if type(in_axes) is tuple and len(in_axes) != len(args):
                raise ValueError(
                    "vmap in_axes must be an int, None, or a tuple with one entry for each positional "
                    f"argument, but it has {len(in_axes)} entries and {name_of(fun)} was given {len(args)} "
                    "arguments. Give each an axis, or None if the whole batch shares it."
                )
            leaves, in_tree = tree_flatten((args, kwargs))
            dims = axes_of_leaves("in_axes", (in_axes, 0), in_tree)
            size = batch_size(leaves, dims, axis_size, lambda: argument_names(fun, in_tree))
            out_trees = []

            def flat(*members: Any) -> list[Any]:
                args, kwargs = in_tree.unflatten(members)
                results, out_tree = tree_flatten(fun(*args, **kwargs))
                out_trees.append(out_tree)
                return results

            axis = BatchAxis(NO_AXIS_NAME if axis_name is None else axis_name, size, TraceTag())
            outs, found = batch_flat(flat, axis, leaves, dims)
            [out_tree] = out_trees
            is_tuple = type(out_axes) is list and (out_tree.node_data() or [None])[0] is tuple
            out_dims = axes_of_leaves("out_axes", tuple(out_axes) if is_tuple else out_axes, out_tree)
            for at, (dim, wanted) in enumerate(zip(found, out_dims)):
                if wanted is not None:
                    out = as_array(outs[at])
                    outs[at] = batch_at(out, dim, size, canonical_axis(wanted, out.ndim + (dim is None)))
                elif dim is not None:
                    raise ValueError(
                        f"at vmap of {name_of(fun)}, the result{leaf_paths(out_tree)[at]} got axis spec "
                        f"None but output was batched on axis {dim}: members differ where out_axes has them "
                        "share. Give it an axis."
                    )
            return out_tree.unflatten([to_user(out) if isinstance(out, Value) else out for out in outs])
        except Exception as error:
            hide_frames(error)
            raise

    return vmapped
