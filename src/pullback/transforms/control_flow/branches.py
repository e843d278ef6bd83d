"""`cond` and `switch`. The primitive's first operand numbers the one branch that runs on the others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Var, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import any_of, cut, interleave, partition
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import stage
from pullback.core.tracebacks import hiding_frames
from pullback.core.tracing import known_value
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array, constant, is_array_like, to_user
from pullback.primitives.arithmetic import clamp_p
from pullback.primitives.elementwise import convert, select, select_n_p, stop_gradient_p
from pullback.primitives.structure import full
from pullback.transforms.arguments import (
    Function,
    check_callable,
    flatten_arrays,
    leaf_paths,
    name_of,
    trace_function,
)
from pullback.transforms.batching import Dims, batch_flat, batch_jaxpr, batched_flags, front_dims
from pullback.transforms.calls import HigherOrder, Params, pruned
from pullback.transforms.closures import among, hoist_together
from pullback.transforms.control_flow.divergence import Axes, diverging, with_varying_results
from pullback.transforms.control_flow.loops import arguments_tree
from pullback.transforms.forward import jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import (
    greatest_in_batch,
    guarded_jaxpr,
    needs_guard,
    run_guarded,
    with_stand_ins,
)
from pullback.transforms.partial_eval import PartialEvalTrace
from pullback.transforms.transposition import linear_flags, spread_cotangents, transpose_jaxpr

Branches = tuple[Jaxpr, ...]
_ABSENT = object()


def _agreeing(branches: Branches, transform: Any) -> tuple[Branches, tuple[bool, ...]]:
    """Transform each branch so that all flag the same results. `transform(branch, flags)` gives both."""
    flags = any_of(*[transform(branch, False)[1] for branch in branches])
    return tuple([transform(branch, flags)[0] for branch in branches]), flags


@per_jaxpr
def _filling(jaxpr: Jaxpr, avals: tuple[ShapedArray, ...], places: tuple[int, ...]) -> Jaxpr:
    """Return the program whose last results stand at `places` among zeros of the types `avals`."""

    def filled(*args: Array) -> list[Array]:
        results, last = cut(jaxpr_as_fun(jaxpr)(*args), len(jaxpr.outvars) - len(places))
        own = dict(zip(places, last, strict=True))
        return results + [own[at] if at in own else full(aval, 0) for at, aval in enumerate(avals)]

    return stage(filled, jaxpr.in_avals)


def _result_axes(index: ShapedArray, branches: Branches) -> tuple[Axes, ...]:
    """Return the mesh axes over which each result varies."""
    results = zip(*[branch.out_avals for branch in branches], strict=True)
    return tuple([index.varying.union(*[aval.varying for aval in avals]) for avals in results])


class Cond(HigherOrder):
    def result_type(self, index: ShapedArray, *avals: ShapedArray, branches: Branches) -> list[ShapedArray]:
        for branch in branches:
            self.check_operands(branch, avals)
        # As in JAX, the first branch decides which results are weak, and so when a caller is traced again.
        pairs = zip(branches[0].out_avals, _result_axes(index, branches), strict=True)
        return [aval.varying_over(axes) for aval, axes in pairs]

    def impl(self, index: Array, *args: Array, branches: Branches) -> list[Array]:
        avals = self.result_type(index.aval, *[arg.aval for arg in args], branches=branches)
        results = jaxpr_as_fun(branches[int(index)])(*args)
        return [convert(x, aval.dtype, aval.weak_type) for x, aval in zip(results, avals, strict=True)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], *, branches: Branches) -> Any:
        branches, nonzero = _agreeing(
            branches, lambda each, flags: jvp_jaxpr(each, nonzero_flags(tangents[1:]), flags)
        )
        outs, douts = cut(self.bind(*primals, *nonzeros(tangents[1:]), branches=branches), len(nonzero))
        return outs, with_zeros(nonzero, douts, [out.aval for out in outs])

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> Any:
        (index, *operands), branches = args, params["branches"]
        if trace.is_unknown(index):
            return trace.record(self, args, params)
        unknown = tuple(map(trace.is_unknown, operands))
        unknown_results = any_of(
            *[trace.split(branch, unknown, False).unknown_results for branch in branches]
        )
        splits = [trace.split(branch, unknown, unknown_results) for branch in branches]
        known_args, unknown_args = partition(unknown, operands)
        count = unknown_results.count(False)
        # Only one branch runs, so the branches share the results in which they hand on residuals.
        slots: list[ShapedArray] = []
        places = [_claim(slots, split.known.out_avals[count:]) for split in splits]
        known_halves = tuple(_filling(split.known, tuple(slots), own) for split, own in zip(splits, places))
        known = self.bind(index, *known_args, branches=known_halves)
        values, first = [*known_args, *known], len(known_args) + count
        avals = tuple(value.aval for value in values)
        unknown_halves = tuple(
            among(
                split.unknown,
                avals,
                tuple(at if at < first else first + own[at - first] for at in split.sources),
            )
            for split, own in zip(splits, places)
        )
        staged = trace.record(self, [index, *values, *unknown_args], {"branches": unknown_halves})
        return interleave(unknown_results, known, staged)

    def transpose(self, cotangents: Sequence[Any], index: Array, *args: Any, branches: Branches) -> list[Any]:
        linear, given = linear_flags(args), nonzero_flags(cotangents)
        branches, nonzero = _agreeing(
            branches, lambda each, flags: transpose_jaxpr(each, linear, given, flags)
        )
        results = self.bind(index, *partition(linear, args)[0], *nonzeros(cotangents), branches=branches)
        return [None, *spread_cotangents(linear, nonzero, results)]

    def batch_programs(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, *, branches: Branches) -> Any:
        if dims[0] is not None:
            return batch_flat(partial(_all_branches, branches), axis, xs, dims)

        def batched(branch: Jaxpr, flags: Any) -> tuple[Jaxpr, Any]:
            jaxpr, out_dims = batch_jaxpr(branch, axis, dims[1:], flags)
            return jaxpr, batched_flags(out_dims)

        branches, flags = _agreeing(branches, batched)
        return self.bind(*xs, branches=branches), front_dims(flags)

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        branches, inputs = _agreeing(eqn.params["branches"], lambda each, flags: dce_jaxpr(each, used, flags))
        return pruned(eqn, (True, *inputs), used, branches=branches)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        if not any(map(needs_guard, params["branches"])):
            return args, params
        return [args[0], taken, *args[1:]], {"branches": tuple(map(guarded_jaxpr, params["branches"]))}

    def lower(
        self, k: Builder, out: Any, index: Tensor, *operands: Tensor, branches: Branches
    ) -> list[Tensor]:
        return k.choose(index, [partial(k.inline, branch, operands) for branch in branches])


def _claim(slots: list[ShapedArray], avals: Sequence[ShapedArray]) -> tuple[int, ...]:
    """Return a different slot for each type, adding slots where there are too few."""
    free: dict[ShapedArray, list[int]] = {}
    for at, slot in enumerate(slots):
        free.setdefault(slot, []).append(at)
    places = []
    for aval in avals:
        if not free.get(aval):
            free[aval] = [len(slots)]
            slots.append(aval)
        places.append(free[aval].pop())
    return tuple(places)


def _all_branches(branches: Branches, index: Array, *args: Array) -> list[Array]:
    """Run every branch and select, as members of a batch that disagree must."""
    results = []
    for number, branch in enumerate(branches):
        taken = index == number
        # Where the branch is not taken, its derivatives may be NaN, and must not reach the operands.
        shielded = [
            select(taken, x, stop_gradient_p.apply(x)) if x.dtype in dtypes.INEXACT else x for x in args
        ]
        run = partial(run_guarded, taken, jaxpr_as_fun(branch))
        if settings.is_checked:  # Nor may its NaNs raise an alarm.
            idle = partial(lambda avals: [full(aval, 0) for aval in avals], branch.out_avals)
            busy = partial(run, *with_stand_ins(taken, shielded))
            results.append(cond(greatest_in_batch(convert(taken, dtypes.INT32)), busy, idle))
        else:
            results.append(run(*shielded))
    positions = [{var: at for at, var in enumerate(branch.invars)} for branch in branches]
    outs = []
    for cases, atoms in zip(zip(*results), zip(*[branch.outvars for branch in branches])):
        source, *others = {own.get(x) if isinstance(x, Var) else None for own, x in zip(positions, atoms)}
        if source is not None and not others:  # An operand that all pass through need not become batched.
            outs.append(args[source])
        else:
            outs.append(cases[0] if cases[0].dtype is dtypes.float0 else select_n_p.apply(index, *cases))
    return outs


cond_p = builtin(Cond("cond"))


def _branch(name: str, index: Array, functions: Sequence[Function], operands: Sequence[Any]) -> Any:
    for function in functions:
        check_callable(name, function)
    if settings.disable_jit and known_value(index) is not None:
        return functions[int(index)](*operands)
    arrays, treedef = flatten_arrays(tuple(operands), f"{name}: operands")
    in_tree, avals = arguments_tree(*treedef.children()), [x.aval for x in arrays]
    traced = [trace_function(name, function, in_tree, avals) for function in functions]
    first, out_tree = traced[0]
    labels = [f"branch {at} ({name_of(each)})" for at, each in enumerate(functions)]
    if name == "cond":
        labels = ["false_fun", "true_fun"]
    for label, (jaxpr, found) in zip(labels, traced):
        if found != out_tree:
            raise TypeError(
                f"{name} branch outputs must have the same pytree structure, but {labels[0]} returns "
                f"{out_tree} and {label} returns {found}. Return the same containers from each."
            )
        for at, (expected, aval) in enumerate(zip(first.out_avals, jaxpr.out_avals, strict=True)):
            if not aval.matches(expected):
                raise TypeError(
                    f"{name} branches must have equal output types, but the result{leaf_paths(out_tree)[at]} "
                    f"is {expected} from {labels[0]} and {aval} from {label}. "
                    "Convert or broadcast one of them."
                )
    branches, consts = hoist_together([jaxpr for jaxpr, _ in traced])
    axes = _result_axes(index.aval, branches)
    branches = diverging(tuple([with_varying_results(each, axes) for each in branches]), index.aval.varying)
    return out_tree.unflatten(map(to_user, cond_p.bind(index, *consts, *arrays, branches=branches)))


def _operands(name: str, operands: Sequence[Any], operand: Any) -> Sequence[Any]:
    if operand is not _ABSENT and operands:
        raise TypeError(f"{name}: give the operands by position or one by the keyword `operand`, not both.")
    return operands if operand is _ABSENT else (operand,)


@hiding_frames
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any, operand: Any = _ABSENT) -> Any:
    """Return `true_fun(*operands)` if the scalar `pred` is true, and `false_fun(*operands)` if not.

    The older `cond(pred, true_operand, true_fun, false_operand, false_fun)` works too.
    """
    if len(operands) == 2 and callable(false_fun) and callable(operands[1]) and not callable(true_fun):
        if_true, if_false = false_fun, operands[1]
        return cond(pred, lambda x, _: if_true(x), lambda _, x: if_false(x), true_fun, operands[0])
    if (
        not is_array_like(pred)
        or (pred := as_array(pred)).shape
        or pred.dtype not in dtypes.REAL | dtypes.BOOLEAN
    ):
        raise TypeError(
            f"cond: Pred must be a scalar boolean or number, got {getattr(pred, 'aval', pred)}. "
            "To choose for each element of an array, use jnp.where."
        )
    index = convert(convert(pred, dtypes.BOOL), dtypes.INT32)
    return _branch("cond", index, (false_fun, true_fun), _operands("cond", operands, operand))


@hiding_frames
def switch(index: Any, branches: Sequence[Function], *operands: Any, operand: Any = _ABSENT) -> Any:
    """Return `branches[index](*operands)`, with an index out of range moved to the nearer end."""
    index, branches = as_array(index), tuple(branches)
    if index.shape or index.dtype not in dtypes.INTEGER:
        raise TypeError(
            f"switch: Branch index must be a scalar integer, got {index.aval}. For a boolean, use cond."
        )
    if not branches:
        raise ValueError("switch: Empty branch sequence. Give at least one function.")
    last = min(len(branches) - 1, dtypes.extremes(index.dtype)[1])
    index = convert(clamp_p.apply(constant(0, index.dtype), index, constant(last, index.dtype)), dtypes.INT32)
    return _branch("switch", index, branches, _operands("switch", operands, operand))
