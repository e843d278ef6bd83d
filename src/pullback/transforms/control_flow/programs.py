"""Rearranging the arguments and results of the programs that loops and branches contain."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr, per_jaxpr
from pullback.core.lists import cut
from pullback.core.primitive import Primitive
from pullback.core.pruning import dce_jaxpr
from pullback.core.values import Array
from pullback.runtime.eager import primitive_jaxpr
from pullback.runtime.executable import checked_executable
from pullback.runtime.platforms import wants_gpu

T = TypeVar("T")


def joined(*groups: Iterable[T]) -> tuple[T, ...]:
    """Return the groups' items in one tuple."""
    return tuple(chain(*groups))


@per_jaxpr
def reordered(jaxpr: Jaxpr, arguments: tuple[int, ...], results: tuple[int, ...]) -> Jaxpr:
    """Return the program with its arguments and its results picked by position."""
    return jaxpr.replace(
        invars=[jaxpr.invars[at] for at in arguments], outvars=[jaxpr.outvars[at] for at in results]
    )


def regrouped(
    jaxpr: Jaxpr,
    argument_groups: Sequence[int],
    argument_order: Sequence[int],
    result_groups: Sequence[int] = (),
    result_order: Sequence[int] = (0,),
) -> Jaxpr:
    """Cut the arguments and the results into runs, as `cut` does, and put the runs in another order."""
    arguments = cut(range(len(jaxpr.invars)), *argument_groups)
    results = cut(range(len(jaxpr.outvars)), *result_groups)
    return reordered(
        jaxpr,
        joined(*[arguments[at] for at in argument_order]),
        joined(*[results[at] for at in result_order]),
    )


def first_results(jaxpr: Jaxpr, count: int) -> Jaxpr:
    """Return the program with the same arguments that gives only its first results."""
    return dce_jaxpr(jaxpr, [position < count for position in range(len(jaxpr.outvars))], instantiate=True)[0]


def run_compiled(primitive: Primitive, owner: str, args: Sequence[Array], params: dict[str, Any]) -> Any:
    """Run a loop as native code, which lives as long as the program in the param `owner`."""
    avals, derived = [arg.aval for arg in args], params[owner].derived
    key: Hashable = (
        primitive,
        on_gpu := wants_gpu(args),
        settings.is_checked and settings.trace_key,
        *[value for name, value in params.items() if name != owner],
        *avals,
    )
    if key not in derived:
        derived[key] = checked_executable(primitive_jaxpr(primitive, avals, params), (), on_gpu)
    return derived[key](*args)
