"""`shard_map`: a function of one device's part of each array, which talks to the others by collectives."""

from collections.abc import Hashable, Sequence, Set
from functools import partial
from typing import Any

from pullback.core.devices import require_one_device
from pullback.core.meshes import AbstractMesh, AxisType, MeshAxes, get_abstract_mesh, use_abstract_mesh
from pullback.core.pytree import tree_map
from pullback.core.shardings import NamedSharding
from pullback.transforms.arguments import Function, check_callable, like
from pullback.transforms.batching import vmap
from pullback.transforms.placement import placed


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = None,
    mesh: MeshAxes | None = None,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Return the function that runs `f` on each device of a mesh, with the axes `axis_names` (or all) named.

    On one device no value can differ between devices, so `check_vma` has nothing to find.
    """
    if f is None:
        return partial(shard_map, **{name: value for name, value in locals().items() if name != "f"})
    check_callable("shard_map", f)

    @like(f)
    def mapped(*args: Any) -> Any:
        axes = get_abstract_mesh() if mesh is None else mesh
        if axes.empty or not set(axis_names) <= set(axes.axis_names):
            raise ValueError(
                f"shard_map needs a mesh that has the axes to map over, but it has {axes} and "
                f"axis_names={set(axis_names)}. Pass mesh=, or call jax.set_mesh first."
            )
        require_one_device("shard_map", axes.size)
        names = [name for name in axes.axis_names if name in axis_names or not axis_names]
        types = [
            AxisType.Manual if name in names else own for name, own in zip(axes.axis_names, axes.axis_types)
        ]
        on_mesh = partial(tree_map, partial(NamedSharding, axes))
        specs = tuple(in_specs) if type(in_specs) is list else in_specs
        args = placed("shard_map", args, on_mesh(specs))
        with use_abstract_mesh(AbstractMesh(axes.axis_sizes, axes.axis_names, types)):
            results = _along(names, f, *args)
        return placed("shard_map", results, on_mesh(out_specs))

    return mapped


def _along(names: Sequence[Hashable], function: Function, *args: Any) -> Any:
    """Call `function` as the only member of each named axis."""
    if not names:
        return function(*args)
    stacked = vmap(partial(_along, names[1:], function), None, axis_name=names[0], axis_size=1)(*args)
    return tree_map(lambda x: x[0], stacked)
