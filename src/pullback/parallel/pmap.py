"""`pmap`: a compiled map over devices."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from pullback.core.devices import Device, require_one_device
from pullback.core.pytree import broadcast_prefix, tree_flatten
from pullback.core.values import typeof
from pullback.transforms.arguments import Function, as_positions, check_callable, like, name_of
from pullback.transforms.batching import vmap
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
    """Like `jit` of `vmap`, with one member of the batch on each device."""
    check_callable("pmap", fun)
    if devices is not None and not len(devices):
        raise ValueError("pmap: 'devices' must be non-empty, or None for all of them.")
    require_one_device("pmap", max(axis_size or 1, 1 if devices is None else len(devices)))
    static = as_positions(static_broadcasted_argnums)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        if static and max(static) >= len(args):
            raise ValueError(
                f"pmap: {name_of(fun)} has static_broadcasted_argnums={static}, but was called with only "
                f"{len(args)} positional arguments. Static arguments must be passed positionally."
            )
        fixed = {at % len(args) for at in static}
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        axes = tuple([None if at in fixed else each for at, each in enumerate(axes)])
        traced = tuple([None if at in fixed else arg for at, arg in enumerate(args)])

        def on_one_device(*members: Any, **keywords: Any) -> Any:
            return fun(*[args[at] if at in fixed else x for at, x in enumerate(members)], **keywords)

        leaves, treedef = tree_flatten((traced, kwargs))
        for leaf, axis in zip(leaves, broadcast_prefix((axes, 0), treedef, lambda axis: axis is None)):
            if axis is not None and -typeof(leaf).ndim <= axis < typeof(leaf).ndim:
                require_one_device(f"pmap of {name_of(fun)} over {typeof(leaf)}", leaf.shape[axis])
        return vmap(like(fun)(on_one_device), axes, out_axes, axis_name, axis_size)(*traced, **kwargs)

    # It takes the signature of `fun` only afterwards, or jit would make keywords of those names static too.
    compiled = jit(
        mapped, static_argnums=static, donate_argnums=as_positions(donate_argnums), backend=backend
    )
    return like(fun)(compiled)
