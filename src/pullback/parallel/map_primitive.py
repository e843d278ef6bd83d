"""The primitive of `shard_map`: it runs `jaxpr` on each device of `grid`, on that device's blocks."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from pullback.compiler import index
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.stacks import Stacks
from pullback.core.jaxpr import Jaxpr, JaxprEqn, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, cut, interleave, partition
from pullback.core.meshes import with_devices
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pruning import dce_jaxpr
from pullback.core.shardings import NamedSharding, PartitionSpec
from pullback.core.staging import hoist_tracers, stage
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, to_user
from pullback.parallel.grids import Grid, Spec, axes_in
from pullback.parallel.ranks import rank_call_p
from pullback.parallel.teams import Team, Threads
from pullback.primitives.base import inserted
from pullback.primitives.structure import reshape
from pullback.primitives.varying import in_order, vary
from pullback.runtime.placing import Part
from pullback.transforms.batching import Dims, batch_jaxpr, vmap
from pullback.transforms.calls import HigherOrder, Params, pruned
from pullback.transforms.collectives import psum_invariant_p, psum_p
from pullback.transforms.control_flow.programs import run_compiled
from pullback.transforms.forward import jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import guarded_jaxpr, needs_guard
from pullback.transforms.partial_eval import PartialEvalTrace
from pullback.transforms.transposition import linear_flags, spread_cotangents, transpose_jaxpr

Specs = tuple[Spec, ...]


def map_params(jaxpr: Jaxpr, grid: Grid, in_specs: Sequence[Spec], out_specs: Sequence[Spec]) -> Params:
    """Return the params of the primitive."""
    return {"jaxpr": jaxpr, "grid": grid, "in_specs": tuple(in_specs), "out_specs": tuple(out_specs)}


def _parts(params: Params) -> tuple[Jaxpr, Grid, Specs, Specs]:
    return params["jaxpr"], params["grid"], params["in_specs"], params["out_specs"]


class ShardMap(HigherOrder):
    """A spec need not name just the axes along which its block's type varies.

    Along one that it lacks, the first device's block is taken for all. Along an extra one, all are equal.
    """

    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        self.check_operands(jaxpr, list(map(grid.block_type, avals, in_specs)))
        return list(map(grid.whole_type, jaxpr.out_avals, out_specs))

    def impl(self, *args: Array, **params: Any) -> Any:
        return run_compiled(self, "jaxpr", args, params)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        (jaxpr, grid, in_specs, out_specs), given = _parts(params), nonzero_flags(tangents)
        with grid.entered():
            jaxpr, nonzero = jvp_jaxpr(jaxpr, given, False)
        specs = (*in_specs, *compress(in_specs, given)), (*out_specs, *compress(out_specs, nonzero))
        results = self.bind(*primals, *nonzeros(tangents), **map_params(jaxpr, grid, *specs))
        outs, douts = cut(results, len(nonzero))
        return outs, with_zeros(nonzero, douts, [out.aval for out in outs])

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> list[Any]:
        (jaxpr, grid, in_specs, out_specs), unknown = _parts(params), tuple(map(trace.is_unknown, args))
        known_args, unknown_args = partition(unknown, args)
        known_in, unknown_in = partition(unknown, in_specs)
        with grid.entered():
            split = trace.split(jaxpr, unknown, False)
            known_out, unknown_out = partition(split.unknown_results, out_specs)
            # Each device keeps its own residuals, as one row of an array that is split over all axes.
            count, first_residual = len(known_out), len(known_in) + len(known_out)
            first = _with_rows(
                split.known, (), tuple([at >= count for at in range(len(split.known.outvars))])
            )
            second = _with_rows(split.unknown, tuple([at >= first_residual for at in split.sources]), ())
        rows = () if grid.is_local else grid.names
        known_out += [(rows, *[()] * aval.ndim) for aval in split.known.out_avals[count:]]
        known = self.bind(*known_args, **map_params(first, grid, known_in, known_out))
        staged_params = map_params(
            second, grid, split.residuals(known_in, known_out) + unknown_in, unknown_out
        )
        staged = trace.record(self, split.residuals(known_args, known) + unknown_args, staged_params)
        return interleave(split.unknown_results, known, staged)

    def transpose(self, cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        linear, given = linear_flags(args), nonzero_flags(cotangents)
        known_in, linear_in = partition(linear, in_specs)
        with grid.entered():
            jaxpr, nonzero = _transposed(jaxpr, grid, linear, given, in_specs, out_specs)
        changed = map_params(
            jaxpr, grid, [*known_in, *compress(out_specs, given)], [*compress(linear_in, nonzero)]
        )
        results = self.bind(*partition(linear, args)[0], *nonzeros(cotangents), **changed)
        return spread_cotangents(linear, nonzero, results)

    def batch_programs(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> Any:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        with grid.entered():
            jaxpr, out_dims = batch_jaxpr(jaxpr, axis, dims)
        in_specs, out_specs = (
            tuple([spec if dim is None else inserted(spec, dim, ()) for spec, dim in zip(*pair, strict=True)])
            for pair in ((in_specs, dims), (out_specs, out_dims))
        )
        return self.bind(*xs, **map_params(jaxpr, grid, in_specs, out_specs)), out_dims

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        jaxpr, grid, in_specs, out_specs = _parts(eqn.params)
        jaxpr, inputs = dce_jaxpr(jaxpr, used)
        specs = [*compress(in_specs, inputs)], [*compress(out_specs, used)]
        return pruned(eqn, inputs, used, **map_params(jaxpr, grid, *specs))

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        if not needs_guard(jaxpr):
            return args, params
        with grid.entered():
            return [taken, *args], map_params(guarded_jaxpr(jaxpr), grid, [(), *in_specs], out_specs)

    def on_parts(self, *parts: Part, **params: Any) -> list[Part]:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        mesh = with_devices("shard_map", grid.mesh)
        entering, leaving = (
            [None if grid.is_local else NamedSharding(mesh, _as_partition_spec(spec)) for spec in specs]
            for specs in (in_specs, out_specs)
        )
        if not mesh.is_multi_process:
            return list(
                map(Part, self.bind(*[part.under("shard_map", None) for part in parts], **params), leaving)
            )
        blocks = [part.under("shard_map", sharding) for part, sharding in zip(parts, entering, strict=True)]
        results = rank_call_p.bind(
            *blocks, jaxpr=jaxpr, grid=grid._replace(mesh=mesh), specs=(in_specs, out_specs)
        )
        return list(map(Part, results, leaving))

    def expand(self, *xs: Array, **params: Any) -> list[Array]:
        """Do the work of all devices on one, as a batch."""
        jaxpr, grid, in_specs, out_specs = _parts(params)
        function: Callable[..., Any] = jaxpr_as_fun(jaxpr)
        for name, size in reversed(grid.sizes.items()):
            function = vmap(function, axis_name=name, axis_size=size)
        return list(map(grid.whole, function(*map(grid.blocks, xs, in_specs)), out_specs))

    def lower(self, k: Builder, out: Sequence[ShapedArray], *operands: Tensor, **params: Any) -> list[Tensor]:
        jaxpr, grid, in_specs, out_specs = _parts(params)
        if k.team is not None:  # Each device of the outer map has just its one thread.
            return k.apply(partial(self.expand, **params), *operands)
        with grid.entered():
            if grid.count(grid.names) == 1:
                return Team(k, grid.sizes, index.index(0)).run(jaxpr, operands)
            blocks = k.apply(lambda *xs: list(map(grid.blocks, xs, in_specs)), *operands)
            results = _on_threads(k, jaxpr, grid, blocks)
        return k.apply(lambda *xs: list(map(grid.whole, xs, out_specs)), *results)


shard_map_p = builtin(ShardMap("shard_map"))


def run_on_grid(
    jaxpr: Jaxpr, grid: Grid, arrays: Sequence[Array], in_specs: Sequence[Spec], out_specs: Sequence[Spec]
) -> list[Any]:
    """Apply the primitive. All devices get the whole of each traced value that the program closes over."""
    jaxpr, consts = hoist_tracers(jaxpr)
    params = map_params(jaxpr, grid, [*[((),) * const.ndim for const in consts], *in_specs], out_specs)
    return list(map(to_user, shard_map_p.bind(*consts, *arrays, **params)))


def _as_partition_spec(spec: Spec) -> PartitionSpec:
    while spec and not spec[-1]:
        spec = spec[:-1]
    return PartitionSpec(*spec)


def _on_threads(k: Builder, jaxpr: Jaxpr, grid: Grid, blocks: Sequence[Tensor]) -> list[Tensor]:
    count, rank = grid.count(grid.names), len(grid.names)
    stacks = Stacks(k, [array_type((count, *aval.shape), aval.dtype) for aval in jaxpr.out_avals])

    def step(position: Expr, filled: list[Tensor]) -> list[Tensor]:
        team = Threads(k, grid.sizes, position)
        own = [k.compute(x.shape[rank:], lambda at: x[[*team.coordinates(), *at]]) for x in blocks]  # noqa: B023
        return stacks.written(filled, position, team.run(jaxpr, own))

    results = stacks.results(k.repeat(count, stacks.types, step, independent=True, together=True))
    return [k.reshape(x, (*grid.sizes.values(), *x.shape[1:])) for x in results]


@per_jaxpr
def _with_rows(jaxpr: Jaxpr, arguments: Flags, results: Flags) -> Jaxpr:
    """Return the program in which the flagged ones of its first arguments and results have a leading 1."""
    arguments, results = (*arguments, *[False] * len(jaxpr.invars)), (*results, *[False] * len(jaxpr.outvars))

    def function(*args: Array) -> list[Array]:
        outs = jaxpr_as_fun(jaxpr)(*[reshape(x, x.shape[flag:]) for x, flag in zip(args, arguments)])
        return [reshape(x, (1,) * flag + x.shape) for x, flag in zip(outs, results)]

    return stage(function, [x.update((1,) * flag + x.shape) for x, flag in zip(jaxpr.in_avals, arguments)])


def _moved(grid: Grid, cotangent: Array, source: frozenset[Hashable], target: frozenset[Hashable]) -> Array:
    """Turn the cotangent of a value that varies along `source` into that of an equal one along `target`."""
    for name in in_order(source - target):
        cotangent = (psum_invariant_p if grid.is_tracked else psum_p).apply(cotangent, axis_name=name)
    if shared := target - source:
        cotangent = vary(cotangent / grid.count(shared), shared if grid.is_tracked else set())
    return cotangent


@per_jaxpr
def _transposed(
    jaxpr: Jaxpr, grid: Grid, linear: Flags, given: Flags, in_specs: Specs, out_specs: Specs
) -> tuple[Jaxpr, Flags]:
    """Return the transposed program of a map, and which linear operands it gives cotangents for."""
    transposed, nonzero = transpose_jaxpr(jaxpr, linear, given, False)
    known_avals, inner_avals = cut(transposed.in_avals, linear.count(False))
    entering, leaving = (
        [frozenset(grid.names) if grid.is_local else axes_in(spec) for spec in specs]
        for specs in (compress(out_specs, given), compress(compress(in_specs, linear), nonzero))
    )
    result_axes = list(map(grid.varying, compress(compress(jaxpr.in_avals, linear), nonzero)))
    moved = partial(_moved, grid)

    def function(*args: Array) -> list[Array]:
        known, cotangents = cut(args, len(known_avals))
        results = jaxpr_as_fun(transposed)(
            *known, *map(moved, cotangents, entering, map(grid.varying, inner_avals))
        )
        return list(map(moved, results, result_axes, leaving))

    outer_avals = [
        aval.varying_over(aval.varying.difference(grid.names) | axes) if grid.is_tracked else aval
        for aval, axes in zip(inner_avals, entering, strict=True)
    ]
    return stage(function, known_avals + outer_avals), nonzero
