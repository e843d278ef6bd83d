"""The loop with a fixed number of steps, which slices some operands and stacks some results.

Its operands are constants, carries and sliced arrays; its results are carries and stacked arrays.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pullback.compiler import scalar
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.compiler.stacks import Stacks
from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, cut, interleave, partition, settle
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import stage
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.primitives.arithmetic import add_any_p, add_p
from pullback.primitives.structure import full, instantiate_zeros, moveaxis
from pullback.transforms.batching import (
    Dims,
    batch_jaxpr,
    batched_flags,
    front_dims,
    mapped_aval,
    to_front,
    unmapped_aval,
)
from pullback.transforms.calls import HigherOrder, Params, pruned
from pullback.transforms.control_flow.programs import joined, regrouped, reordered, run_compiled
from pullback.transforms.forward import jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import guarded_jaxpr, needs_guard
from pullback.transforms.partial_eval import HoistingTrace, PartialEvalTrace, Split, split_jaxpr
from pullback.transforms.transposition import linear_flags, spread_cotangents, transpose_jaxpr


def _groups(operands: Sequence[Any], params: Params) -> list[list[Any]]:
    return cut(operands, params["num_consts"], params["num_carry"])


def _changed(params: Params, jaxpr: Jaxpr, consts: int, carries: int) -> Params:
    return params | {"jaxpr": jaxpr, "num_consts": consts, "num_carry": carries}


def _for_carries(flags: Flags, jaxpr: Jaxpr) -> Flags:
    """Extend flags for the carries to all results of the body."""
    return flags + (False,) * (len(jaxpr.outvars) - len(flags))


class Scan(HigherOrder):
    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        jaxpr, length = params["jaxpr"], params["length"]
        consts, carries, xs = _groups(avals, params)
        self.check_operands(jaxpr, consts + carries + [mapped_aval(length, 0, x) for x in xs])
        carries, ys = cut(jaxpr.out_avals, len(carries))
        return carries + [unmapped_aval(length, 0, y) for y in ys]

    def impl(self, *args: Array, **params: Any) -> Any:
        return run_compiled(self, "jaxpr", args, params)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        jaxpr = params["jaxpr"]
        in_consts, in_carries, in_xs = _groups(nonzero_flags(tangents), params)

        def differentiated(carries: Flags) -> tuple[Jaxpr, Flags]:
            return jvp_jaxpr(jaxpr, joined(in_consts, carries, in_xs), _for_carries(carries, jaxpr))

        in_carries = list(settle(in_carries, lambda carries: differentiated(carries)[1]))
        body, nonzero = differentiated(tuple(in_carries))
        consts, carries, xs = _groups(primals, params)
        dconsts, dcarries, dxs = map(nonzeros, _groups(tangents, params), (in_consts, in_carries, in_xs))
        result_groups = len(carries), len(nonzero) - len(carries), len(dcarries)
        body = regrouped(
            body,
            list(map(len, (consts, carries, xs, dconsts, dcarries))),
            (0, 3, 1, 4, 2, 5),
            result_groups,
            (0, 2, 1, 3),
        )
        params = _changed(params, body, len(consts + dconsts), len(carries + dcarries))
        results = self.bind(*consts, *dconsts, *carries, *dcarries, *xs, *dxs, **params)
        carries, dcarries, ys, dys = cut(results, len(carries), len(dcarries), result_groups[1])
        return carries + ys, with_zeros(nonzero, dcarries + dys, [out.aval for out in carries + ys])

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> list[Any]:
        jaxpr = params["jaxpr"]
        in_consts, in_carries, in_xs = _groups(list(map(trace.is_unknown, args)), params)

        def halves(carries: Flags) -> Split:
            return trace.split(jaxpr, joined(in_consts, carries, in_xs), _for_carries(carries, jaxpr))

        in_carries = list(settle(in_carries, lambda carries: halves(carries).unknown_results))
        split = halves(tuple(in_carries))
        known, unknown = zip(
            *map(partition, (in_consts, in_carries, in_xs), _groups(args, params)), strict=True
        )
        consts, carries, xs = known
        count = split.unknown_results.count(False)
        # A residual that is a constant or a slice needs no copy, and an invariant one is computed once.
        forwarded = dict(enumerate(consts)) | dict(enumerate(xs, len(consts + carries)))
        computed = [source for source in split.sources if source not in forwarded]
        before, body, varies = _without_invariants(split.known, len(consts), count, tuple(computed))
        invariants, hoisted = cut(jaxpr_as_fun(before)(*consts), varies.count(False))
        results = self.bind(*hoisted, *carries, *xs, **_changed(params, body, len(hoisted), len(carries)))
        values = forwarded | dict(zip(computed, interleave(varies, invariants, results[count:]), strict=True))
        stacked = {*range(len(consts + carries), len(consts + carries + xs)), *compress(computed, varies)}
        is_stacked = [source in stacked for source in split.sources]
        whole, sliced = partition(is_stacked, [values[source] for source in split.sources])
        whole_at, sliced_at = partition(is_stacked, range(len(is_stacked)))
        order = joined(whole_at, range(len(is_stacked), len(split.unknown.invars)), sliced_at)
        body = reordered(split.unknown, order, tuple(range(len(split.unknown.outvars))))
        params = _changed(params, body, len(whole + unknown[0]), len(unknown[1]))
        staged = trace.record(self, joined(whole, *unknown, sliced), params)
        return interleave(split.unknown_results, results, staged)

    def transpose(self, cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
        in_consts, in_carries, in_xs = _groups(linear_flags(args), params)
        consts, _, xs = _groups(args, params)
        (known_consts, linear_consts), known_xs = partition(in_consts, consts), partition(in_xs, xs)[0]
        dcarries, dys = cut(cotangents, len(in_carries))
        body, nonzero = transposed_body(
            params["jaxpr"], tuple(in_consts), len(dcarries), tuple(in_xs), nonzero_flags(dys)
        )
        totals = [full(const.aval, 0) for const in compress(linear_consts, nonzero)]
        dcarries = [instantiate_zeros(each) for each in dcarries if each.aval.dtype in dtypes.INEXACT]
        params = _changed(params, body, len(known_consts), len(totals + dcarries)) | {
            "reverse": not params["reverse"]
        }
        results = self.bind(*known_consts, *totals, *dcarries, *known_xs, *nonzeros(dys), **params)
        return spread_cotangents(joined(in_consts, [True] * len(in_carries), in_xs), nonzero, results)

    def batch_programs(self, axis: BatchAxis, args: Sequence[Array], dims: Dims, **params: Any) -> Any:
        jaxpr = params["jaxpr"]
        (consts, carries, xs), (const_dims, carry_dims, x_dims) = _groups(args, params), _groups(dims, params)
        xs = [moveaxis(x, 0, 1) if dim == 0 else x for x, dim in zip(xs, x_dims, strict=True)]
        slice_dims = [dim and dim - 1 for dim in x_dims]

        def batched(flags: Flags) -> tuple[Jaxpr, Dims]:
            return batch_jaxpr(
                jaxpr, axis, joined(const_dims, front_dims(flags), slice_dims), _for_carries(flags, jaxpr)
            )

        flags = settle(batched_flags(carry_dims), lambda flags: batched_flags(batched(flags)[1]))
        body, out_dims = batched(flags)
        outs = self.bind(
            *consts, *to_front(axis, carries, carry_dims, flags), *xs, **params | {"jaxpr": body}
        )
        return outs, [
            *front_dims(flags),
            *[None if dim is None else dim + 1 for dim in out_dims[len(flags) :]],
        ]

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        jaxpr, consts = eqn.params["jaxpr"], eqn.params["num_consts"]
        carries, ys = cut(used, eqn.params["num_carry"])
        kept = settle(carries, lambda carries: dce_jaxpr(jaxpr, joined(carries, ys))[1][consts:])
        others = len(jaxpr.invars) - consts - len(kept)
        body, used_inputs = dce_jaxpr(
            jaxpr, joined(kept, ys), joined([False] * consts, kept, [False] * others)
        )
        changes = _changed({}, body, sum(used_inputs[:consts]), sum(kept))
        return pruned(eqn, used_inputs, joined(kept, ys), **changes)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        if not needs_guard(params["jaxpr"]):
            return args, params
        return [taken, *args], params | {
            "jaxpr": guarded_jaxpr(params["jaxpr"]),
            "num_consts": params["num_consts"] + 1,
        }

    def lower(self, k: Builder, out: Sequence[ShapedArray], *operands: Tensor, **params: Any) -> list[Tensor]:
        jaxpr, length = params["jaxpr"], params["length"]
        consts, initial, xs = _groups(operands, params)
        if not length:
            return initial + [k.full(aval.shape, 0, aval.dtype) for aval in out[len(initial) :]]
        increments = _increments(jaxpr, len(consts), len(initial))
        is_counter = [increment is not None for increment in increments]
        carried, starts = partition(is_counter, initial)

        def counters(steps: Expr) -> list[Tensor]:
            # As formulas in the loop's variable, counters keep indices affine and their bounds known.
            pairs = zip(starts, compress(increments, is_counter), strict=True)
            return [k.compute((), lambda _: x[()] + scalar.convert(steps, x.dtype) * by) for x, by in pairs]  # noqa: B023

        stacks = Stacks(k, out[len(initial) :])

        def step(counter: Expr, state: list[Tensor]) -> list[Tensor]:
            carries, filled = cut(state, len(carried))
            position = length - 1 - counter if params["reverse"] else counter
            slices = [_slice(k, x, position) for x in xs]
            arguments = consts + interleave(is_counter, carries, counters(counter)) + slices
            carries, ys = cut(k.inline(jaxpr, arguments), len(initial))
            return partition(is_counter, carries)[0] + stacks.written(filled, position, ys)

        independent = not carried and not any(effect.is_ordered for effect in jaxpr.effects)
        carries, filled = cut(k.repeat(length, [*carried, *stacks.types], step, independent), len(carried))
        return interleave(is_counter, carries, counters(constant(length, dtypes.INT64))) + stacks.results(
            filled
        )


def _slice(k: Builder, x: Tensor, position: Expr) -> Tensor:
    return k.compute(x.shape[1:], lambda at: x[[position, *at]])


def _increments(jaxpr: Jaxpr, consts: int, carries: int) -> list[Any]:
    """Return, for each carry, the constant that each step adds to it if it is an integer counter."""
    sums = {eqn.outvars[0]: eqn.invars for eqn in jaxpr.eqns if eqn.primitive is add_p}
    increments = []
    for entering, leaving in zip(jaxpr.invars[consts : consts + carries], jaxpr.outvars):
        x, y = (None, None) if isinstance(leaving, Literal) else sums.get(leaving, (None, None))
        counts = x is entering and entering.aval.dtype in dtypes.INTEGER and not entering.aval.shape
        increments.append(int(y.val) if counts and isinstance(y, Literal) else None)
    return increments


@per_jaxpr
def _without_invariants(
    known: Jaxpr, consts: int, results: int, residuals: tuple[int, ...]
) -> tuple[Jaxpr, Jaxpr, Flags]:
    """Split the known half of a body into work before the loop and work in it; tell which residuals vary.

    The first program gives the invariant residuals and then the constants of the second, which gives the
    `results` and the other residuals. `residuals` number arguments and results as a `Split` does.
    """
    values = [*known.invars, *known.outvars]
    body = known.replace(outvars=[*known.outvars[:results], *[values[source] for source in residuals]])
    if body.effects:  # They happen at each step, whatever they depend on.
        return Jaxpr((), body.invars[:consts], body.invars[:consts]), body, (True,) * len(residuals)
    varying = tuple(position >= consts for position in range(len(body.invars)))
    split = split_jaxpr(body, varying, (True,) * results + (False,) * len(residuals), HoistingTrace)
    varies = split.unknown_results[results:]
    invariants = split.known.outvars[: varies.count(False)]
    before = split.known.replace(
        outvars=invariants + split.residuals(split.known.invars, split.known.outvars)
    )
    return before, split.unknown, varies


@per_jaxpr
def transposed_body(
    jaxpr: Jaxpr, in_consts: Flags, carries: int, in_xs: Flags, dys: Flags
) -> tuple[Jaxpr, Flags]:
    """Return the body that also sums the constants' cotangents, and which linear arguments have one."""
    const_avals, carry_avals, x_avals = cut(jaxpr.in_avals, len(in_consts), carries)
    inexact = tuple(aval.dtype in dtypes.INEXACT for aval in carry_avals)
    wanted = joined([False] * sum(in_consts), inexact, [False] * sum(in_xs))
    transposed, nonzero = transpose_jaxpr(
        jaxpr, joined(in_consts, [True] * carries, in_xs), inexact + dys, wanted
    )
    known_consts, linear_consts = partition(in_consts, const_avals)
    known_xs, summed = partition(in_xs, x_avals)[0], list(compress(linear_consts, nonzero))

    def body(*args: Array) -> list[Array]:
        consts, totals, dcarries, xs, cotangents = cut(
            args, len(known_consts), len(summed), sum(inexact), len(known_xs)
        )
        terms, rest = cut(jaxpr_as_fun(transposed)(*consts, *xs, *dcarries, *cotangents), len(totals))
        return [*map(add_any_p.apply, totals, terms), *rest]

    dy_avals = compress(jaxpr.out_avals[carries:], dys)
    return stage(
        body, joined(known_consts, summed, compress(carry_avals, inexact), known_xs, dy_avals)
    ), nonzero


scan_p = builtin(Scan("scan"))
