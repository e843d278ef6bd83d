"""`shard_map`: a function of one device's block of each array, which talks to the others by collectives."""

from collections.abc import Callable, Hashable, Sequence, Set
from functools import partial
from itertools import compress
from typing import Any

from pullback.core.jaxpr import DebugInfo
from pullback.core.lists import interleave, partition
from pullback.core.meshes import MeshAxes, get_abstract_mesh, get_mesh
from pullback.core.pytree import PyTreeDef, broadcast_prefix, tree_flatten
from pullback.core.shardings import NamedSharding, PartitionSpec
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray
from pullback.core.values import Array, Value
from pullback.parallel.grids import Grid, Spec, axes_in
from pullback.parallel.map_primitive import run_on_grid
from pullback.primitives.varying import in_order
from pullback.transforms.arguments import (
    Function,
    argument_names,
    as_arrays,
    check_callable,
    flatten_arrays,
    leaf_paths,
    like,
    name_of,
)


class _Infer:
    def __repr__(self) -> str:
        return "Infer"


Infer = _Infer()


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = Infer,
    mesh: MeshAxes | None = None,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Return the function that runs `f` on each device of a mesh, with the axes `axis_names` (or all) named.

    The specs say along which mesh axes each argument is cut into blocks and each result is joined; None
    passes an argument on as it is. With `check_vma`, types say which values vary between the devices.
    """
    if f is None:
        return partial(shard_map, **{name: value for name, value in locals().items() if name != "f"})
    check_callable("shard_map", f)

    @like(f)
    def mapped(*args: Any) -> Any:
        return _map_over(_grid(mesh, axis_names, bool(check_vma)), f, args, in_specs, out_specs)

    return mapped


def _grid(mesh: MeshAxes | None, axis_names: Set[Hashable], is_tracked: bool) -> Grid:
    if mesh is None:
        mesh = get_abstract_mesh() if get_mesh().empty else get_mesh()
    taken = set(get_abstract_mesh().manual_axes)
    free = [name for name in getattr(mesh, "axis_names", ()) if name not in taken]
    if not free or not set(axis_names) <= set(free):
        raise ValueError(
            f"shard_map needs a mesh that has the axes to map over, and that no outer map has taken, but "
            f"it has {mesh} and axis_names={set(axis_names)}. Pass mesh=, or call jax.set_mesh first."
        )
    return Grid(mesh, tuple([name for name in free if name in axis_names or not axis_names]), is_tracked)


def _leaf_specs(call: str, role: str, specs: Any, treedef: PyTreeDef) -> list[Any]:
    is_tuple = type(specs) is list and (treedef.node_data() or [None])[0] is tuple
    try:
        return broadcast_prefix(tuple(specs) if is_tuple else specs, treedef, lambda spec: spec is None)
    except ValueError as error:
        raise ValueError(
            f"{call}: {role} must be a tree prefix of {treedef}, but is {specs}.\n{error}"
        ) from None


def _inferred(grid: Grid, x: Array, describe: Callable[[], str]) -> PartitionSpec:
    sharding = None if isinstance(x, Tracer) else x.sharding
    if isinstance(sharding, NamedSharding):
        return PartitionSpec(*[[n for n in names if n in grid.names] for names in sharding.spec.mesh_axes()])
    if x.ndim and grid.count(grid.names) > 1:
        raise TypeError(
            f"{describe()} needs an entry in in_specs. One is inferred only for an array that was placed "
            "with a NamedSharding, outside jit and grad."
        )
    return PartitionSpec()


def _as_spec(grid: Grid, spec: Any, aval: ShapedArray, describe: Callable[[], str]) -> Spec:
    if not isinstance(spec, PartitionSpec):
        raise TypeError(f"{describe()} has the spec {spec!r}, which is no PartitionSpec. Write jax.P(...).")
    entries = spec.mesh_axes()
    names = [name for entry in entries for name in entry]
    if len(set(names)) < len(names) or not set(names) <= set(grid.names):
        raise ValueError(f"{describe()} has the spec {spec}. Name only the axes {grid.names}, and each once.")
    if len(entries) > aval.ndim:
        raise ValueError(
            f"{describe()} has the type {aval}, for which the spec {spec} is too long. "
            "Shorten the spec, or give the value another axis, as x[None] does."
        )
    return (*entries, *[()] * (aval.ndim - len(entries)))


def _argument_spec(grid: Grid, spec: Any, x: Array, describe: Callable[[], str]) -> Spec:
    spec = _inferred(grid, x, describe) if spec is Infer else PartitionSpec() if spec is None else spec
    entries = _as_spec(grid, spec, x.aval, describe)
    for axis, (size, names) in enumerate(zip(x.shape, entries, strict=True)):
        if size % grid.count(names):
            raise ValueError(
                f"{describe()} has the type {x.aval}, whose axis {axis} is not evenly divisible by the "
                f"{grid.count(names)} devices along {_listed(names)}. Pad it, or change the mesh."
            )
    return entries


def _result_spec(grid: Grid, spec: Any, aval: ShapedArray, describe: Callable[[], str]) -> Spec:
    entries = _as_spec(grid, spec, aval, describe)
    if grid.is_tracked and (missing := grid.varying(aval) - axes_in(entries)):
        raise ValueError(
            f"{describe()} may differ between the devices along {_listed(in_order(missing))}, but out_specs "
            f"has {spec}, which would require replication. Name the axis in the spec, reduce with lax.psum, "
            "or pass check_vma=False if the values are known to be equal."
        )
    return entries


def _listed(names: Sequence[Hashable]) -> str:
    return ", ".join(map(repr, names))


def _map_over(grid: Grid, f: Function, args: tuple[Any, ...], in_specs: Any, out_specs: Any) -> Any:
    call, (leaves, in_tree) = f"shard_map of {name_of(f)}", tree_flatten((args, {}))
    given = _leaf_specs(call, "in_specs", in_specs, in_tree.children()[0])
    traced = [spec is not None or isinstance(x, Value) for x, spec in zip(leaves, given, strict=True)]
    positions, out_trees = list(compress(range(len(leaves)), traced)), list[PyTreeDef]()

    def argument(at: int) -> str:
        return f"{call}: the argument {argument_names(f, in_tree)[positions[at]]}"

    def result(at: int) -> str:
        return f"{call}: the result{leaf_paths(out_trees[0])[at]}"

    def on_one_device(*blocks: Array) -> list[Array]:
        own, _ = in_tree.unflatten(interleave(traced, partition(traced, leaves)[0], blocks))
        results, out_tree = flatten_arrays(f(*own), f"{call}: the result")
        out_trees.append(out_tree)
        return results

    arrays = as_arrays(compress(leaves, traced), argument)
    specs = [
        _argument_spec(grid, given[positions[at]], x, partial(argument, at)) for at, x in enumerate(arrays)
    ]
    names = lambda: list(compress(argument_names(f, in_tree), traced))
    jaxpr = grid.trace(on_one_device, arrays, specs, DebugInfo("shard_map", name_of(f), names))
    wanted = _leaf_specs(call, "out_specs", out_specs, out_trees[0])
    pairs = enumerate(zip(wanted, jaxpr.out_avals, strict=True))
    outs = run_on_grid(
        jaxpr, grid, arrays, specs, [_result_spec(grid, *x, partial(result, at)) for at, x in pairs]
    )
    # An equal sharding may be spelled with more or fewer Nones, and users compare it with their own.
    return out_trees[0].unflatten(
        x.with_sharding(x.sharding.update(spec=spec)) if getattr(x, "committed", False) else x
        for x, spec in zip(outs, wanted, strict=True)
    )
