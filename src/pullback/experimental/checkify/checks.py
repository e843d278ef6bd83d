"""The checks that users write, and the primitive that records one."""

from collections.abc import Sequence
from typing import Any

from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.primitive import BatchAxis, Effect, Primitive
from pullback.core.pytree import tree_flatten
from pullback.core.types import ShapedArray
from pullback.core.values import Array, is_array_like, typeof
from pullback.experimental.checkify.errors import Error, JaxRuntimeError, Message, per_message
from pullback.transforms.arguments import as_arrays
from pullback.transforms.batching import Dims, vmap
from pullback.transforms.calls import Params

CHECKS = Effect()


class Check(Primitive):
    """Its operands are whether the check failed and the values for `message`."""

    multiple_results = True

    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        return []

    def effects(self, params: Params) -> frozenset[Effect]:
        return frozenset({CHECKS})

    def impl(self, failed: Array, *values: Array, message: Message, debug: bool) -> list[Array]:
        if failed and not debug:
            raise JaxRuntimeError(message.filled(values))
        return []

    def expand(self, *args: Array, message: Message, debug: bool) -> list[Array]:
        if not debug:
            raise ValueError(
                f"The checkify.check {message} was not functionalized: it is compiled (by jit, a loop or "
                "pmap) outside checkify.checkify. Wrap the function in that, and call throw() on the error."
            )
        return []

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return self.bind(*primals, **params), []

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> Any:
        if not axis.size:
            return [], []
        first = 0 if dims[0] is None else jnp.argmax(xs[0])
        members = [x if dim is None else jnp.take(x, first, dim) for x, dim in zip(xs, dims)]
        return self.bind(*members, **params), []

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        return [taken & args[0], *args[1:]], params


check_p = Check("check")


def _check(pred: Any, msg: str, arguments: Any, debug: bool) -> None:
    if not is_array_like(pred) or typeof(pred).shape or typeof(pred).dtype is not dtypes.BOOL:
        raise TypeError(
            f"check takes a scalar pred as argument, got {pred}. Compare, or reduce with jnp.all."
        )
    leaves, treedef = tree_flatten(arguments)
    values = as_arrays(leaves, lambda at: f"check: the formatting argument {leaves[at]!r}")
    message = Message(msg, treedef, tuple([x.aval.strip_weak_type() for x in values]))
    check_p.bind(jnp.logical_not(pred), *values, message=message, debug=debug)


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Fail with `msg.format(*fmt_args, **fmt_kwargs)` unless the scalar `pred` is true.

    Under `checkify` the failure is returned. Outside it is raised, which compiled code cannot do.
    """
    _check(pred, msg, (fmt_args, fmt_kwargs), debug)


def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """Like `check` under `checkify`, and nothing outside it."""
    _check(pred, msg, (fmt_args, fmt_kwargs), True)


def check_error(error: Error) -> None:
    """Fail as `check` does if `error` holds a failure."""
    if not isinstance(error, Error):
        raise TypeError(f"check_error takes an Error as argument, got type {type(error)} instead.")
    if jnp.ndim(error.number):
        vmap(check_error)(error)
        return
    for number, values in enumerate(per_message(error.messages, error.values)):
        check_p.bind(error.number == number, *values, message=error.messages[number], debug=False)
