"""Reverse mode through `while`: the backward pass recomputes the states from a short stack of checkpoints.

For n steps the stack is about 1.5 log2(n) deep. Each checkpoint is placed near where Griewank's binomial
schedule (1992) would put it, so that a step is repeated 3 times for n = 1,000 and 5 times for n = 200,000.
The pass consists of ordinary loops, so it can be transformed again.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.compiler.index import index
from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, cut, partition, settle
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pruning import dce_jaxpr, without_effects
from pullback.core.staging import stage
from pullback.core.types import ShapedArray
from pullback.core.values import Array, constant
from pullback.primitives.arithmetic import clz_p, div_p, max_p, shift_left_p
from pullback.primitives.base import Linear
from pullback.primitives.dynamic_slicing import ORIGIN, dynamic_slice, dynamic_update_slice
from pullback.primitives.elementwise import select
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.structure import full, instantiate_zeros, reshape
from pullback.transforms.calls import jit_p
from pullback.transforms.control_flow.branches import cond
from pullback.transforms.control_flow.loops import while_loop
from pullback.transforms.control_flow.programs import first_results
from pullback.transforms.control_flow.scan_primitive import transposed_body
from pullback.transforms.control_flow.while_primitive import operand_groups, while_p
from pullback.transforms.guards import greatest_in_batch
from pullback.transforms.partial_eval import split_jaxpr
from pullback.transforms.transposition import linear_flags, spread_cotangents

Arrays = list[Array]

# The stack has room for this many states, but memory is touched only as far as it is filled.
_SLOTS = 64
# States of up to this many bytes use all the room, which repeats a step twice for n = 2,000.
_SMALL_STATE = 1024


class NewStack(Linear):
    """An array of `slots` rows, of which the first is the operand and the others are unspecified."""

    def result_type(self, x: ShapedArray, *, slots: int) -> ShapedArray:
        return x.update((slots, *x.shape))

    def transpose(self, cotangent: Array, x: Any, *, slots: int) -> Arrays:
        return [reshape(slice_in_dim(cotangent, 0, 1), x.aval.shape)]

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, slots: int) -> Any:
        return self.apply(xs[0], slots=slots), dims[0] + 1

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, slots: int) -> Tensor:
        return k.update(out, x.shape, lambda at: ([index(0), *at], x[at], None), distinct=range(len(x.shape)))


new_stack_p = builtin(NewStack("new_stack"))


def _number(value: int) -> Array:
    return constant(value, dtypes.INT64)


def _row(stack: Array, depth: Array) -> Array:
    row = dynamic_slice(stack, [depth, *[ORIGIN] * (stack.ndim - 1)], (1, *stack.shape[1:]))
    return reshape(row, stack.shape[1:])


def _with_row(stack: Array, x: Array, depth: Array) -> Array:
    return dynamic_update_slice(stack, reshape(x, (1, *x.shape)), [depth, *[ORIGIN] * x.ndim])


def _stride(length: Array, free: Array) -> Array:
    """Return how far to go before the next checkpoint, with `length` steps ahead and `free` slots left."""
    balanced = select(length <= free + 1, 1, div_p.apply(length * 3, free + 3))
    # What remains must be short enough for bisection to finish in the remaining slots.
    return max_p.apply(balanced, length - shift_left_p.apply(_number(1), free - 1))


def _reversed_steps(count: Array, advance: Any, pull_back: Any, start: Arrays, cotangents: Arrays) -> Arrays:
    """Return the cotangents after `pull_back(state, cotangents)` for each of `count` states, last first."""
    # One schedule serves a whole batch, so that only the states are batched, and not the stack's depth.
    steps = greatest_in_batch(count)
    is_small = at_most(sum(x.size * x.dtype.itemsize for x in start), _SMALL_STATE)
    bits = 64 - clz_p.apply(steps)
    deepest = _number(_SLOTS - 1) if is_small else div_p.apply(bits * 3, _number(2)) + 1

    def if_real(position: Array, step: Any, values: Arrays) -> Any:
        # Without a batch the compiler sees that the first test holds, and drops the branch.
        return cond((count == steps) | (position < count), step, lambda values: values, values)

    def descend(loop: Any) -> Any:
        end, depth, (position, *state), stacks = loop
        target = position + _stride(end - position, deepest - depth)
        top = while_loop(
            lambda top: top[0] < target,
            lambda top: [top[0] + 1, *if_real(top[0], advance, top[1:])],
            [position, *state],
        )
        return end, depth + 1, top, [_with_row(stack, x, depth + 1) for stack, x in zip(stacks, top)]

    def last_step(loop: Any) -> Any:
        end, depth, stacks, cotangents = loop
        top = [_row(stack, depth) for stack in stacks]
        _, depth, top, stacks = while_loop(
            lambda loop: loop[2][0] < end - 1, descend, (end, depth, top, stacks)
        )
        return (
            end - 1,
            depth - 1,
            stacks,
            if_real(top[0], lambda values: pull_back(top[1:], values), cotangents),
        )

    stacks = [new_stack_p.apply(x, slots=_SLOTS) for x in (_number(0), *start)]
    return while_loop(lambda loop: loop[0] > 0, last_step, (steps, _number(0), stacks, cotangents))[3]  # type: ignore[no-any-return]


@per_jaxpr
def _backward(body: Jaxpr, test: Jaxpr, in_consts: Flags, in_carries: Flags) -> tuple[Jaxpr, Flags]:
    """Return the program from a loop's known operands and its linear results' cotangents to the operands'.

    The flags tell which of the linear operands it gives one for.
    """
    split = split_jaxpr(body, in_consts + in_carries, in_carries)
    known, consts, carries = split.known, in_consts.count(False), in_carries.count(False)
    if known.effects or test.effects:
        raise NotImplementedError(
            "Reverse-mode differentiation of lax.while_loop repeats its steps, but they depend on the "
            "result of an io_callback, which must not be repeated. Use pure_callback, or lax.scan, which "
            "stores its steps."
        )
    forward = first_results(known, carries)
    residuals = known.replace(outvars=split.residuals(known.invars, known.outvars))
    residual_flags = (False,) * len(split.sources) + (True,) * sum(in_consts)
    backward, nonzero = transposed_body(split.unknown, residual_flags, sum(in_carries), (), ())
    # The stack holds only the carries that the residuals come from, sooner or later.
    kept = settle(dce_jaxpr(residuals, True)[1][consts:], lambda flags: dce_jaxpr(forward, flags)[1][consts:])
    needed = (True,) * consts + kept
    advance, residuals = dce_jaxpr(forward, kept, needed)[0], dce_jaxpr(residuals, True, needed)[0]
    test_avals = test.in_avals[: len(test.invars) - carries]
    cotangent_avals = backward.in_avals[len(split.sources) :]
    totals = sum(nonzero[: sum(in_consts)])

    def program(*args: Array) -> Arrays:
        test_consts, body_consts, start, cotangents = cut(args, len(test_avals), consts, carries)
        count, _ = while_loop(
            lambda loop: jaxpr_as_fun(test)(*test_consts, *loop[1])[0],
            lambda loop: (loop[0] + 1, jaxpr_as_fun(forward)(*body_consts, *loop[1])),
            (_number(0), start),
        )
        return _reversed_steps(
            count,
            lambda state: jaxpr_as_fun(advance)(*body_consts, *state),
            lambda state, values: jaxpr_as_fun(backward)(
                *jaxpr_as_fun(residuals)(*body_consts, *state), *values
            ),
            list(compress(start, kept)),
            [full(aval, 0) for aval in cotangent_avals[:totals]] + cotangents,
        )

    return stage(program, test_avals + known.in_avals + cotangent_avals[totals:]), nonzero


def _transpose(cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
    test, body = without_effects(params["cond_jaxpr"]), without_effects(params["body_jaxpr"])
    in_test, in_consts, given = map(tuple, operand_groups(linear_flags(args), params))
    in_carries = settle(given, lambda flags: split_jaxpr(body, in_consts + flags, flags).unknown_results)
    test_split = split_jaxpr(test, in_test + in_carries, False)
    if any(test_split.unknown_results):
        raise TypeError(
            "The function to transpose is not linear: the test of a lax.while_loop depends on a linear "
            "value. For a linear solver use lax.custom_linear_solve, and for a function that is not linear, "
            "jax.vjp."
        )
    jaxpr, nonzero = _backward(body, first_results(test_split.known, 1), in_consts, in_carries)
    linear = in_test + in_consts + in_carries
    incoming = [
        instantiate_zeros(x) for x in compress(cotangents, in_carries) if x.aval.dtype in dtypes.INEXACT
    ]
    results = jit_p.bind(*partition(linear, args)[0], *incoming, jaxpr=jaxpr, name="while_backward")
    return spread_cotangents(linear, (False,) * sum(in_test) + nonzero, results)


while_p.transpose = _transpose
