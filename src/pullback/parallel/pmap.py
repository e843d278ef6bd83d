"""`pmap`: a `shard_map` over one axis, of which each device gets one member."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from pullback.core.devices import Device, first_devices, job
from pullback.core.jaxpr import DebugInfo
from pullback.core.meshes import Mesh
from pullback.core.pytree import tree_flatten
from pullback.core.types import canonical_axis
from pullback.core.values import Array, as_array
from pullback.parallel.grids import Grid, Spec
from pullback.parallel.map_primitive import run_on_grid
from pullback.primitives.base import inserted
from pullback.primitives.structure import reshape, squeeze
from pullback.transforms.arguments import (
    Function,
    argument_names,
    as_positions,
    check_callable,
    flatten_arrays,
    like,
    name_of,
)
from pullback.transforms.batching import axes_of_leaves, batch_size
from pullback.transforms.jit import jit


def pmap(
    fun: Function,
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """Like `jit` of `vmap`, with one member of the batch on each device.

    In a job of several processes, each passes its own member, and the named axis runs over all of them.
    """
    check_callable("pmap", fun)
    if devices is not None and not len(devices):
        raise ValueError("pmap: 'devices' must be non-empty, or None for all of them.")
    static = as_positions(static_broadcasted_argnums)
    name = "_internal_pmap_axis_name" if axis_name is None else axis_name

    def mapped(*args: Any, **kwargs: Any) -> Any:
        if static and max(static) >= len(args):
            raise ValueError(
                f"pmap: {name_of(fun)} has static_broadcasted_argnums={static}, but was called with only "
                f"{len(args)} positional arguments. Static arguments must be passed positionally."
            )
        fixed = {at % len(args) for at in static}
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        axes = tuple([None if at in fixed else each for at, each in enumerate(axes)])
        leaves, in_tree = tree_flatten(
            (tuple([None if at in fixed else x for at, x in enumerate(args)]), kwargs)
        )
        dims = axes_of_leaves("in_axes", (axes, 0), in_tree, "pmap")
        given = axis_size if job.size == 1 or dims.count(None) == len(dims) else None
        size = batch_size(leaves, dims, given, lambda: argument_names(fun, in_tree), "pmap")
        grid = _grid(f"pmap of {name_of(fun)}", name, size, devices)
        found: list[Any] = []

        def spec(x: Array, dim: int | None) -> Spec:
            return tuple([(name,) if axis == dim and not grid.is_local else () for axis in range(x.ndim)])

        def on_one_device(*blocks: Array) -> list[Array]:
            members, keywords = in_tree.unflatten(
                x if dim is None else squeeze(x, [dim]) for x, dim in zip(blocks, dims)
            )
            results = fun(*[args[at] if at in fixed else x for at, x in enumerate(members)], **keywords)
            outs, out_tree = flatten_arrays(results, f"pmap: the result of {name_of(fun)}")
            is_tuple = type(out_axes) is list and type(results) is tuple
            wanted = axes_of_leaves("out_axes", tuple(out_axes) if is_tuple else out_axes, out_tree, "pmap")
            wanted = [dim and canonical_axis(dim, x.ndim + 1) for x, dim in zip(outs, wanted, strict=True)]
            outs = [
                x if dim is None else reshape(x, inserted(x.shape, dim, 1)) for x, dim in zip(outs, wanted)
            ]
            found.extend([out_tree, list(map(spec, outs, wanted))])
            return outs

        arrays = list(map(as_array, leaves))
        specs = list(map(spec, arrays, dims))
        names = DebugInfo("pmap", name_of(fun), lambda: argument_names(fun, in_tree))
        jaxpr = grid.trace(on_one_device, arrays, specs, names)
        return found[0].unflatten(run_on_grid(jaxpr, grid, arrays, specs, found[1]))

    # It takes the signature of `fun` only afterwards, or jit would make keywords of those names static too.
    compiled = jit(
        mapped, static_argnums=static, donate_argnums=as_positions(donate_argnums), backend=backend
    )
    return like(fun)(compiled)


def _grid(call: str, name: Hashable, size: int, devices: Sequence[Device] | None) -> Grid:
    """Return the grid on which this process maps so many members."""
    everyone = first_devices(call, job.size) if devices is None and job.size > 1 else devices
    own = everyone and [each for each in everyone if each.process_index == job.device.process_index]
    if own is not None and size != len(own):
        raise ValueError(
            f"{call} got an axis of size {size}, but must map one member to each of this process's "
            f"{len(own)} devices."
        )
    mesh = Mesh(everyone or first_devices(call, size), (name,))
    return Grid(mesh, (name,), False, mesh.is_multi_process)
