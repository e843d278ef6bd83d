"""The loop that runs for as long as a test holds.

Its operands are the test's constants, the body's constants and the carries; its results are the carries.
Its transpose rule is in `while_reversal.py`.
"""

from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core.config import settings
from pullback.core.dimensions import at_most, is_symbolic, typical
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Var, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.lists import Flags, any_of, cut, interleave, partition, settle
from pullback.core.primitive import BatchAxis, builtin, builtin_primitives
from pullback.core.pruning import dce_jaxpr, without_effects
from pullback.core.staging import stage
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.primitives.elementwise import select
from pullback.primitives.reductions import reduce_or_p
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, reshape
from pullback.transforms.batching import (
    NO_AXIS_NAME,
    Dims,
    batch_jaxpr,
    batched_flags,
    front_dims,
    mapped_aval,
    to_front,
)
from pullback.transforms.calls import HigherOrder, Params, pruned
from pullback.transforms.control_flow.programs import first_results, joined, regrouped, run_compiled
from pullback.transforms.control_flow.scan_primitive import scan_p
from pullback.transforms.forward import jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import guarded_jaxpr
from pullback.transforms.partial_eval import PartialEvalTrace, split_jaxpr

# Members of a batch that loop together: enough for a few vectors to hide each other's latency, and few enough
# that they seldom wait long for the slowest.
_TILE = 64
_LARGEST_PADDED_MEMBER = 128


def operand_groups(operands: Sequence[Any], params: Params) -> list[list[Any]]:
    """Return the test's constants, the body's constants and the carries."""
    return cut(operands, params["cond_nconsts"], params["body_nconsts"])


def while_params(test: Jaxpr, body: Jaxpr) -> Params:
    """Return the params of the loop with this test and this body."""
    carries = len(body.outvars)
    counts = {"cond_nconsts": len(test.invars) - carries, "body_nconsts": len(body.invars) - carries}
    return {"cond_jaxpr": test, "body_jaxpr": body, **counts}


class While(HigherOrder):
    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        test_consts, body_consts, carries = operand_groups(avals, params)
        self.check_operands(params["cond_jaxpr"], test_consts + carries)
        self.check_operands(params["body_jaxpr"], body_consts + carries)
        return params["body_jaxpr"].out_avals  # type: ignore[no-any-return]

    def impl(self, *args: Array, **params: Any) -> Any:
        return run_compiled(self, "body_jaxpr", args, params)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        test_consts, consts, carries = operand_groups(primals, params)
        _, dconsts, dcarries = operand_groups(tangents, params)

        def differentiated(flags: Flags) -> tuple[Jaxpr, Flags]:
            return jvp_jaxpr(params["body_jaxpr"], nonzero_flags(dconsts) + flags, flags)

        nonzero = settle(nonzero_flags(dcarries), lambda flags: differentiated(flags)[1])
        body = regrouped(
            differentiated(nonzero)[0], (len(consts), len(carries), sum(nonzero_flags(dconsts))), (0, 2, 1, 3)
        )
        test = _with_unused(params["cond_jaxpr"], tuple(compress(body.out_avals, nonzero)))
        operands = joined(test_consts, consts, nonzeros(dconsts), carries, nonzeros(dcarries, nonzero))
        outs, douts = cut(self.bind(*operands, **while_params(test, body)), len(carries))
        return outs, with_zeros(nonzero, douts, [out.aval for out in outs])

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> Any:
        test, body = params["cond_jaxpr"], params["body_jaxpr"]
        in_test, in_body, in_carries = operand_groups(list(map(trace.is_unknown, args)), params)
        unknown = settle(
            in_carries, lambda flags: split_jaxpr(body, joined(in_body, flags), flags).unknown_results
        )
        test_split = split_jaxpr(test, joined(in_test, unknown), False)
        if all(unknown) or any(test_split.unknown_results):
            return trace.record(self, args, params)
        known_body = split_jaxpr(body, joined(in_body, unknown), unknown).known
        known_params = while_params(
            first_results(test_split.known, 1), first_results(known_body, unknown.count(False))
        )
        known = self.bind(*partition(joined(in_test, in_body, unknown), args)[0], **known_params)
        # A loop of unknown length keeps no residuals, so the staged one repeats known work, but no effect.
        staged = trace.record(self, args, while_params(without_effects(test), without_effects(body)))
        return interleave(unknown, known, compress(staged, unknown))

    def batch_programs(self, axis: BatchAxis, args: Sequence[Array], dims: Dims, **params: Any) -> Any:
        test, body = params["cond_jaxpr"], params["body_jaxpr"]
        test_dims, body_dims, carry_dims = operand_groups(dims, params)

        def batched(flags: Flags) -> tuple[Jaxpr, Dims]:
            return batch_jaxpr(body, axis, joined(body_dims, front_dims(flags)), flags)

        flags = settle(batched_flags(carry_dims), lambda flags: batched_flags(batched(flags)[1]))
        batched_test, [test_dim] = batch_jaxpr(test, axis, joined(test_dims, front_dims(flags)))
        if test_dim is None:
            consts, carries = cut(args, len(test_dims + body_dims))
            carries = to_front(axis, carries, carry_dims, flags)
            outs = self.bind(*consts, *carries, **while_params(batched_test, batched(flags)[0]))
            return outs, front_dims(flags)
        flags = batched_flags(test_dims + body_dims) + (True,) * len(carry_dims)
        args = to_front(axis, args, dims, flags)
        # A symbolic batch may be far smaller than a tile, so its padding must be cheap.
        member = sum(typical(prod(x.shape[1:])) for x in compress(args, flags))
        pays = member <= _LARGEST_PADDED_MEMBER if is_symbolic(axis.size) else axis.size >= 2 * _TILE
        pays = pays and at_most(1, axis.size)
        tiled = pays and axis.name is NO_AXIS_NAME and _is_plain(test) and _is_plain(body)
        run = _tile_by_tile if tiled else _until_all_finish
        return run(axis, args, flags, params), [0] * len(carry_dims)

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
        test_consts, body_consts = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        tested = dce_jaxpr(test, True)[1][test_consts:]
        kept = settle(any_of(used, tested), lambda flags: dce_jaxpr(body, flags)[1][body_consts:])
        test, test_inputs = dce_jaxpr(test, True, (False,) * test_consts + kept)
        body, body_inputs = dce_jaxpr(body, kept, (False,) * body_consts + kept)
        return pruned(eqn, test_inputs[:test_consts] + body_inputs, kept, **while_params(test, body))

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        test_consts, rest = cut(args, params["cond_nconsts"])
        programs = guarded_jaxpr(params["cond_jaxpr"], True), guarded_jaxpr(params["body_jaxpr"])
        return [taken, *test_consts, taken, *rest], while_params(*programs)

    def lower(self, k: Builder, out: Any, *operands: Tensor, **params: Any) -> list[Tensor]:
        test_consts, body_consts, initial = operand_groups(operands, params)

        def tested(carries: list[Tensor]) -> list[Tensor]:
            return k.inline(params["cond_jaxpr"], test_consts + carries) + carries

        def step(_: Expr, state: list[Tensor]) -> list[Tensor]:
            return tested(k.inline(params["body_jaxpr"], body_consts + state[1:]))

        return k.repeat(None, tested(initial), step)[1:]


@per_jaxpr
def _with_unused(jaxpr: Jaxpr, avals: tuple[ShapedArray, ...]) -> Jaxpr:
    return jaxpr.replace(invars=[*jaxpr.invars, *map(Var, avals)])


@per_jaxpr
def _is_plain(jaxpr: Jaxpr) -> bool:
    """Tell whether nothing in a program can see how large a batch is."""
    own = all(
        builtin_primitives.get(eqn.primitive.name) is eqn.primitive and "callback" not in eqn.params
        for eqn in jaxpr.eqns
    )
    return own and all(map(_is_plain, subjaxprs(jaxpr)))


def _until_all_finish(axis: BatchAxis, args: Sequence[Array], flags: Flags, params: Params) -> list[Array]:
    """Loop while any member's test holds. The members that have finished keep their carries."""
    in_test, in_body, in_carries = operand_groups(front_dims(flags), params)
    first_test = batch_jaxpr(params["cond_jaxpr"], axis, in_test + in_carries, True)[0]
    test = batch_jaxpr(
        guarded_jaxpr(params["cond_jaxpr"], True, settings.is_checked), axis, [0, *in_test, *in_carries], True
    )[0]
    body = batch_jaxpr(
        guarded_jaxpr(params["body_jaxpr"], False, settings.is_checked),
        axis,
        [0, *in_body, *in_carries],
        True,
    )[0]
    consts, carries = cut(args, len(in_test + in_body))
    [running] = jaxpr_as_fun(first_test)(*consts[: len(in_test)], *carries)
    return while_p.bind(*consts, running, *carries, **while_params(*_masked(body, test)))[1:]  # type: ignore[no-any-return]


@per_jaxpr
def _masked(body: Jaxpr, test: Jaxpr) -> tuple[Jaxpr, Jaxpr]:
    """Return the test and the body of the loop whose first carry tells which members still run."""
    count = len(body.outvars)
    test_avals = test.in_avals[1 : len(test.invars) - count]
    body_avals, carry_avals = cut(body.in_avals[1:], len(body.invars) - count - 1)

    def step(*args: Array) -> list[Array]:
        test_consts, body_consts, [running], carries = cut(args, len(test_avals), len(body_avals), 1)
        carries = [
            select(broadcast_in_dim(running, old.shape, (0,)), new, old)
            for new, old in zip(jaxpr_as_fun(body)(running, *body_consts, *carries), carries, strict=True)
        ]
        return [*jaxpr_as_fun(test)(running, *test_consts, *carries), *carries]

    state = test.out_avals + carry_avals
    any_running = stage(lambda running, *_: [reduce_or_p.apply(running, axes=(0,))], state)
    return any_running, stage(step, test_avals + body_avals + state)


def _tile_by_tile(axis: BatchAxis, args: Sequence[Array], flags: Flags, params: Params) -> list[Array]:
    """Run one loop for each tile of the batch, so that it stays in cache and stops with its own members."""
    tiles = -(-axis.size // _TILE)
    shared, batched = partition(flags, args)

    def cut_into_tiles(x: Array) -> Array:
        # Repeating a real member fills the last tile with loops that are known to end.
        if missing := tiles * _TILE - axis.size:
            x = concatenate([x, broadcast_to(slice_in_dim(x, 0, 1), (missing, *x.shape[1:]))], 0)
        return reshape(x, (tiles, _TILE, *x.shape[1:]))

    def one_tile(*operands: Array) -> list[Array]:
        return _until_all_finish(
            axis._replace(size=_TILE), interleave(flags, *cut(operands, len(shared))), flags, params
        )

    batched = list(map(cut_into_tiles, batched))
    jaxpr = stage(one_tile, [x.aval for x in shared] + [mapped_aval(tiles, 0, x.aval) for x in batched])
    outs = scan_p.bind(
        *shared,
        *batched,
        jaxpr=jaxpr,
        length=tiles,
        reverse=False,
        unroll=1,
        num_consts=len(shared),
        num_carry=0,
    )
    return [slice_in_dim(reshape(out, (tiles * _TILE, *out.shape[2:])), 0, axis.size) for out in outs]


while_p = builtin(While("while"))
