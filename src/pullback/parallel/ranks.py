"""Devices as the processes of an MPI job. Compiled code calls mpi4py for each collective.

No process waits for ever for one that has failed or left: an uncaught exception aborts the job, and all
processes compare what they are about to do before each `shard_map`, and before they exit.
"""

import atexit
import hashlib
import os
import sys
from collections.abc import Hashable, Sequence
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import index
from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.devices import Device, job
from pullback.core.jaxpr import Jaxpr, jaxprs_in
from pullback.core.meshes import Mesh
from pullback.core.primitive import Effect, Primitive
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.parallel.grids import Grid
from pullback.parallel.teams import Team
from pullback.primitives.structure import reduce_sum_p
from pullback.transforms.calls import Call
from pullback.transforms.collectives import Collective, Pairs

Arrays = Sequence[NDArray[Any]]

_SUMMED_BY_MPI = dtypes.ANY - dtypes.HALF - dtypes.BOOLEAN
_LEAVING = "the end of the program"


class World:
    """This process's connection to the others. Making one starts MPI."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI  # Importing it starts MPI.
        except ImportError as error:
            raise ImportError(
                f"jax.distributed.initialize needs mpi4py, which did not load: {error}. Install it with "
                '`pip install "pullback[mpi]"`, and `pip install mpich` if the system has no MPI.'
            ) from error
        self.mpi, self.all = MPI, MPI.COMM_WORLD.Dup()
        self._lines: dict[Mesh, dict[Hashable, Any]] = {}
        # Whether this process has started a `shard_map` and not come to its end.
        self.is_inside = False

    def join(self) -> None:
        """Make the job's devices those of the processes."""
        job.size, job.device = self.all.size, Device(self.all.rank, process_index=self.all.rank)
        self._report, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self.leave)

    def leave(self) -> None:
        """Undo `join`. A process that is still waiting for this one gets an error."""
        atexit.unregister(self.leave)
        self._differences(_LEAVING)
        job.size, job.device, sys.excepthook = 1, Device(), self._report

    def _abort(self, cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        error.add_note(f"This happened in process {self.all.rank} of {self.all.size}, and ends the job.")
        self._report(cls, error, traceback)
        sys.stdout.flush()
        sys.stderr.flush()
        self.all.Abort(130 if cls is KeyboardInterrupt else 1)

    def finish(self, request: Any) -> None:
        """Wait for a request in such a way that Ctrl-C gets through, and another process gets the core."""
        while not request.Test():
            os.sched_yield()

    def _differences(self, plan: str) -> list[str]:
        """Return each process's plan, if they are not all the same."""
        if self.is_inside:
            error = RuntimeError("An exception left a shard_map while other processes may be waiting in it.")
            self._abort(RuntimeError, error, None)
        digest = int.from_bytes(hashlib.blake2b(plan.encode(), digest_size=7).digest())
        extremes = np.array([digest, -digest], np.int64)
        self.finish(self.all.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX))
        return [] if extremes[0] == -extremes[1] else self.all.allgather(plan)

    def agree(self, plan: str) -> None:
        """Wait for all processes, and raise unless they are all about to do the same."""
        if plans := self._differences(plan):
            firsts = {plan: rank for rank, plan in reversed(list(enumerate(plans)))}
            found = "".join(f"\n  process {firsts[plan]} is at {plan}" for plan in dict.fromkeys(plans))
            raise ValueError(
                f"The processes disagree:{found}\nAll must make the same calls, in the same order and on "
                "arrays of the same shapes."
            )

    def lines(self, mesh: Mesh) -> dict[Hashable, Any]:
        """Return the communicator along each axis of a mesh. All processes must ask at once."""
        if mesh not in self._lines:
            place = mesh.coordinates(job.device)
            firsts = {name: mesh.devices[tuple((place | {name: 0}).values())].id for name in place}
            self._lines[mesh] = {name: self.all.Split(firsts[name], place[name]) for name in place}
        return self._lines[mesh]


# The world, between `jax.distributed.initialize` and `shutdown`.
joined: list[World] = []


def as_bytes(x: NDArray[Any]) -> NDArray[Any]:
    """Return the memory of a contiguous array, whose dtype MPI may not know."""
    return x.reshape(-1).view(np.uint8)


class Ranks(Team):
    """Each device is a process."""

    def __init__(self, k: Builder, grid: Grid, mesh: Mesh) -> None:
        place = mesh.coordinates(job.device)
        own = [index.index(place[name]) for name in grid.names]
        super().__init__(k, grid.sizes, index.flatten(own, tuple(grid.sizes.values())))
        self.mesh, self.world = mesh, joined[0]

    def _call(self, x: Tensor, name: Hashable, shape: Shape, start: Any) -> Tensor:
        world, mesh, lines = self.world, self.mesh, list[Any]()

        def call(inputs: Arrays, outputs: Arrays) -> None:
            if not lines:
                lines.append(world.lines(mesh)[name])
            for request in start(lines[0], inputs[0], outputs[0]):
                world.finish(request)

        return self.k.call_host(call, [x], [array_type(shape, x.dtype)])[0]

    def _exchange(self, x: Tensor, name: Hashable, shape: Shape, pairs: Pairs | None, deals: bool) -> Tensor:
        own = self.mesh.coordinates(job.device)[name]
        sources = [source for source, destination in pairs or () if destination == own]
        readers = [destination for source, destination in pairs or () if source == own]

        def start(line: Any, x: NDArray[Any], out: NDArray[Any]) -> list[Any]:
            x, out = as_bytes(x), as_bytes(out)
            if pairs is None:
                return [(line.Ialltoall if deals else line.Iallgather)(x, out)]
            if not sources:
                out[:] = 0
            return [*[line.Irecv(out, rank) for rank in sources], *[line.Isend(x, rank) for rank in readers]]

        return self._call(x, name, shape, start)

    def reduce(self, x: Tensor, name: Hashable, reduction: Primitive) -> Tensor:
        # MPI's maximum may drop a NaN.
        if reduction is not reduce_sum_p or x.dtype not in _SUMMED_BY_MPI or self.sizes[name] == 1:
            return super().reduce(x, name, reduction)
        return self._call(x, name, x.shape, lambda line, x, out: [line.Iallreduce(x, out)])


def _traffic(jaxpr: Jaxpr) -> list[str]:
    """Describe the collectives of a program, and the lengths of the loops that they stand in."""
    found = []
    for eqn in jaxpr.eqns:
        if isinstance(eqn.primitive, Collective) and eqn.invars:
            found.append(f"{eqn.primitive} of {eqn.invars[0].aval} along {[*eqn.params.values()]}")
        elif inner := [each for program in jaxprs_in(eqn.params) for each in _traffic(program)]:
            found.append(f"{eqn.params.get('length', eqn.primitive)} of [{', '.join(inner)}]")
    return found


class RankCall(Call):
    """This process's share of a `shard_map`: `jaxpr`, on its own blocks."""

    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        return [aval.varying_over(frozenset()) for aval in params["jaxpr"].out_avals]

    def effects(self, params: dict[str, Any]) -> frozenset[Effect]:
        return super().effects(params) | {_TALKS}

    def lower(self, k: Builder, out: Any, *operands: Tensor, jaxpr: Jaxpr, **params: Any) -> list[Tensor]:
        grid, world = params["grid"], joined[0]
        if (mesh := grid.mesh).size != job.size:
            raise ValueError(
                f"shard_map: {mesh} has {mesh.size} of the job's {job.size} devices. A mesh must have all of "
                "them, or only this process's own."
            )
        blocks, traffic = ", ".join(map(str, jaxpr.in_avals)), ", ".join(_traffic(jaxpr))
        plan = (
            f"a shard_map over {mesh.device_ids.tolist()} on blocks of {blocks} with the specs "
            f"{params['specs']} and the collectives [{traffic}]"
        )

        def enter(*_: Arrays) -> None:
            world.agree(plan)
            world.lines(mesh)
            world.is_inside = True

        k.call_host(enter, [], [], effectful=True)
        with grid.entered():
            results = Ranks(k, grid, mesh).run(jaxpr, operands)
        k.call_host(lambda *_: setattr(world, "is_inside", False), [], [], effectful=True)
        return results


_TALKS = Effect()
rank_call_p = RankCall("rank_call")
