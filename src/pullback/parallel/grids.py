"""The mesh axes that a `shard_map` maps over, and how arrays are cut into blocks along them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from pullback.core.jaxpr import DebugInfo, Jaxpr
from pullback.core.meshes import AbstractMesh, AxisType, MeshAxes, use_abstract_mesh
from pullback.core.staging import stage
from pullback.core.tracing import NamedAxis, ambient, ambient_set
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.structure import broadcast_in_dim, reshape, transpose

Names = tuple[Hashable, ...]
# For each axis of an array, the mesh axes along which it is split, the major one first.
Spec = tuple[Names, ...]


def axes_in(spec: Spec) -> frozenset[Hashable]:
    """Return the mesh axes that a spec names."""
    return frozenset([name for names in spec for name in names])


class Grid(NamedTuple):
    """The axes `names` of a mesh. With `is_tracked`, types say which values vary along them."""

    mesh: MeshAxes
    names: Names
    is_tracked: bool
    # Whether each process passes and gets arrays of its own, as with `pmap`, not parts of shared ones.
    is_local: bool = False

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {name: size for name, size in self.mesh.shape_tuple if name in self.names}

    def count(self, names: Sequence[Hashable] | frozenset[Hashable]) -> int:
        """Return the number of devices along these axes together."""
        return prod([self.sizes[name] for name in names])

    def block_type(self, aval: ShapedArray, spec: Spec) -> ShapedArray:
        """Return the type of one device's block."""
        block = aval.update([size // self.count(names) for size, names in zip(aval.shape, spec, strict=True)])
        return block.varying_over(block.varying | axes_in(spec)) if self.is_tracked else block

    def whole_type(self, aval: ShapedArray, spec: Spec) -> ShapedArray:
        """Undo `block_type`."""
        whole = aval.update([size * self.count(names) for size, names in zip(aval.shape, spec, strict=True)])
        return whole.varying_over(whole.varying.difference(self.names))

    def varying(self, aval: ShapedArray) -> frozenset[Hashable]:
        """Return those of the axes along which a block of this type may differ."""
        return aval.varying.intersection(self.names) if self.is_tracked else frozenset(self.names)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Bind the axes' names, as they are for the mapped function."""
        mesh, axes = self.mesh, [NamedAxis(*pair, self.is_tracked) for pair in self.sizes.items()]
        types = [
            AxisType.Manual if x in self.names else own for x, own in zip(mesh.axis_names, mesh.axis_types)
        ]
        with (
            ambient_set(axes=(*ambient.axes, *axes)),
            use_abstract_mesh(AbstractMesh(mesh.axis_sizes, mesh.axis_names, types)),
        ):
            yield

    def trace(
        self,
        function: Callable[..., Sequence[Array]],
        arrays: Sequence[Array],
        specs: Sequence[Spec],
        names: DebugInfo,
    ) -> Jaxpr:
        """Return the program of a function of one device's blocks of these arrays."""
        with self.entered():
            return stage(function, [self.block_type(x.aval, spec) for x, spec in zip(arrays, specs)], names)

    def _interleaved(self, block: Shape, spec: Spec) -> tuple[Shape, list[int]]:
        """Return the shape that sets a whole array's mesh axes apart, and the order that puts them first."""
        shape, places, last = list[int](), dict[Hashable, int](), list[int]()
        for size, names in zip(block, spec, strict=True):
            places.update({name: len(shape) + at for at, name in enumerate(names)})
            shape += [*[self.sizes[name] for name in names], size]
            last.append(len(shape) - 1)
        return tuple(shape), [places[name] for name in self.names if name in places] + last

    def blocks(self, x: Array, spec: Spec) -> Array:
        """Return each device's block of `x`, with a leading axis for each mesh axis."""
        block = self.block_type(x.aval, spec).shape
        shape, order = self._interleaved(block, spec)
        kept = [at for at, name in enumerate(self.names) if name in axes_in(spec)]
        kept += range(len(self.names), len(self.names) + len(block))
        return broadcast_in_dim(transpose(reshape(x, shape), order), (*self.sizes.values(), *block), kept)

    def whole(self, blocks: Array, spec: Spec) -> Array:
        """Undo `blocks`. Along an axis that the spec lacks, the first device's block counts."""
        block = blocks.shape[len(self.names) :]
        for at, name in enumerate(self.names):
            blocks = blocks if name in axes_in(spec) else slice_in_dim(blocks, 0, 1, at)
        shape, order = self._interleaved(block, spec)
        gathered = reshape(blocks, tuple([shape[at] for at in order]))
        apart = transpose(gathered, list(map(order.index, range(len(order)))))
        return reshape(apart, self.whole_type(blocks.aval.update(block), spec).shape)
