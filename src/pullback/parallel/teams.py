"""What collectives lower to: the devices that run a block of the graph, and how they exchange tensors."""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from math import prod

import numpy as np

from pullback.compiler import index, scalar
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Exchange
from pullback.core import dtypes
from pullback.core.dimensions import typical
from pullback.core.jaxpr import Jaxpr
from pullback.core.primitive import Primitive
from pullback.core.types import Shape
from pullback.core.values import Array
from pullback.primitives.slicing import pad, slice_in_dim
from pullback.primitives.structure import reshape
from pullback.transforms.collectives import Pairs, all_gather_p, all_to_all_p

# Beyond this many bytes from all devices together, each reduces only a share and then hands that round.
_MOST_GATHERED = 32 << 10


class Team:
    """Devices along axes of these sizes. `position` numbers the one that runs the code, in row-major order.

    A subclass supplies `_exchange`, without which all sizes must be 1.
    """

    def __init__(self, k: Builder, sizes: dict[Hashable, int], position: Expr) -> None:
        self.k, self.sizes, self.position = k, sizes, position

    def run(self, jaxpr: Jaxpr, operands: Sequence[Tensor]) -> list[Tensor]:
        """Inline a program whose collectives are among these devices."""
        self.k.team = self
        try:
            return self.k.inline(jaxpr, operands)
        finally:
            self.k.team = None

    def coordinates(self) -> tuple[Expr, ...]:
        """Return the device's index along each axis."""
        return index.unflatten(self.position, tuple(self.sizes.values()))

    def coordinate(self, name: Hashable) -> Tensor:
        """Return the device's index along an axis."""
        own = self.coordinates()[list(self.sizes).index(name)]
        return self.k.compute((), lambda _: scalar.convert(own, dtypes.INT32))

    def _exchange(self, x: Tensor, name: Hashable, shape: Shape, pairs: Pairs | None, deals: bool) -> Tensor:
        raise NotImplementedError

    def gather(self, x: Tensor, name: Hashable) -> Tensor:
        """Return the tensors of all devices along an axis, stacked."""
        shape = (self.sizes[name], *x.shape)
        return self.k.reshape(x, shape) if shape[0] == 1 else self._exchange(x, name, shape, None, False)

    def deal(self, x: Tensor, name: Hashable) -> Tensor:
        """Send row j to device j along an axis, and return the rows that arrive."""
        return x if self.sizes[name] == 1 else self._exchange(x, name, x.shape, None, True)

    def permute(self, x: Tensor, name: Hashable, pairs: Pairs) -> Tensor:
        """Return the tensor of this device's source, or zeros."""
        if self.sizes[name] == 1 or not pairs:
            return x if pairs else self.k.full(x.shape, 0, x.dtype)
        return self._exchange(x, name, x.shape, pairs, False)

    def reduce(self, x: Tensor, name: Hashable, reduction: Primitive) -> Tensor:
        """Return the reduction along an axis. It has the same bits on all devices."""
        count = self.sizes[name]
        gather = partial(all_gather_p.apply, axis_name=name, axis_size=count)

        def reduced(x: Array) -> list[Array]:
            if count == 2 or typical(x.size) * x.dtype.itemsize * count <= _MOST_GATHERED:
                return [reduction.apply(gather(x), axes=(0,))]
            length = -(-x.size // count)
            shares = reshape(
                pad(reshape(x, (x.size,)), 0, [(0, count * length - x.size, 0)]), (count, length)
            )
            totals = gather(reduction.apply(all_to_all_p.apply(shares, axis_name=name), axes=(0,)))
            return [reshape(slice_in_dim(reshape(totals, (count * length,)), 0, x.size), x.shape)]

        return x if count == 1 else self.k.apply(reduced, x)[0]


class Threads(Team):
    """Each device is a thread, which copies from the memory of the others."""

    def __init__(self, k: Builder, sizes: dict[Hashable, int], position: Expr) -> None:
        super().__init__(k, sizes, position)
        self._routes = cache(self._routes_along)

    def _routes_along(self, name: Hashable, pairs: Pairs | None) -> Tensor:
        """Return each device's sources and readers: those that `pairs` gives it, or all along the axis."""
        count, numbers = self.sizes[name], np.arange(prod(self.sizes.values()))
        lines = np.moveaxis(numbers.reshape([*self.sizes.values()]), list(self.sizes).index(name), -1)
        routes = np.full((numbers.size, 2, count if pairs is None else 1), -1, np.int64)
        for line in lines.reshape(-1, count):
            if pairs is None:
                routes[line] = line
            for source, destination in pairs or ():
                routes[line[destination], 0], routes[line[source], 1] = line[source], line[destination]
        return self.k.table(routes)

    def _exchange(self, x: Tensor, name: Hashable, shape: Shape, pairs: Pairs | None, deals: bool) -> Tensor:
        routes = self._routes(name, pairs)
        return self.k.routine(
            [x, routes], [(shape, x.dtype)], lambda out: Exchange(x, out[0], routes, deals), pinned=True
        )[0]
