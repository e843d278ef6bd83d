"""The function that `vjp` returns: a pytree of residuals, in which those that are arguments stand apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pullback.core.pytree import PyTreeDef, register_pytree_node
from pullback.core.tracebacks import hiding_frames
from pullback.core.values import Array, as_array
from pullback.transforms.arguments import leaf_paths


@dataclass(frozen=True)
class NotNeeded:
    """Stands for an argument that the backward pass does not read."""


@dataclass(frozen=True)
class NotSaveable:
    """Stands for an argument that the backward pass reads, and that the caller has to put back."""


@dataclass(eq=False)
class VJP:
    """Maps a cotangent of the result to those of the arguments."""

    pull: Callable[..., Any] = field(repr=False)
    in_tree: PyTreeDef
    # Where each residual stands among the leaves of the arguments followed by `opaque_residuals`.
    sources: tuple[int, ...] = field(repr=False)
    args_res: list[Any]
    opaque_residuals: list[Any]

    replace = replace

    @hiding_frames
    def __call__(self, *cotangent: Any) -> Any:
        values = self.in_tree.flatten_up_to(tuple(self.args_res)) + self.opaque_residuals
        if absent := [at for at in self.sources if type(values[at]) in (NotSaveable, NotNeeded)]:
            paths = leaf_paths(self.in_tree)
            raise ValueError(
                "The VJP function was applied before restoring its not-saveable residuals: saveable_args "
                f"left out {', '.join(f'args{paths[at]}' for at in absent)}. Put them back in its args_res."
            )
        return self.pull([as_array(values[at]) for at in self.sources], *cotangent)


for _marker in NotNeeded, NotSaveable:
    register_pytree_node(_marker, lambda marker: ((), type(marker)), lambda kind, _: kind())
register_pytree_node(
    VJP,
    lambda vjp: ((vjp.args_res, vjp.opaque_residuals), (vjp.pull, vjp.in_tree, vjp.sources)),
    lambda static, residuals: VJP(*static, *residuals),
)


def saveable_flags(saveable: Any, treedef: PyTreeDef) -> list[bool]:
    """Return a flag for each leaf. Tuples in `saveable` stand for any container with as many children."""
    if type(saveable) is bool:
        return [saveable] * treedef.num_leaves
    if not isinstance(saveable, tuple | list) or len(saveable) != len(treedef.children()):
        raise ValueError(
            f"vjp: saveable_args has {saveable!r} where the arguments have {treedef}. "
            "Give a bool, or a tuple with an entry for each child."
        )
    return [flag for pair in zip(saveable, treedef.children()) for flag in saveable_flags(*pair)]


def with_residuals(
    pull: Callable[..., Any],
    residuals: Sequence[Any],
    arguments: Sequence[Array],
    in_tree: PyTreeDef,
    saveable: Sequence[bool],
) -> VJP:
    """Return `pull` with its residuals, but for those that are arguments and not saveable."""
    places = {id(argument): at for at, argument in enumerate(arguments)}
    opaque = [residual for residual in residuals if id(residual) not in places]
    places.update({id(residual): len(arguments) + at for at, residual in enumerate(opaque)})
    sources = tuple([places[id(residual)] for residual in residuals])
    needed = set(sources)
    kept = [
        NotNeeded() if at not in needed else argument if saveable[at] else NotSaveable()
        for at, argument in enumerate(arguments)
    ]
    return VJP(pull, in_tree, sources, list(in_tree.unflatten(kept)), opaque)
