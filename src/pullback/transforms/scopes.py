"""`with` blocks that change how the code inside them is traced or run. Each also serves as a decorator."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pullback.backends import cpu
from pullback.core.config import override, settings
from pullback.core.tracing import ambient_set
from pullback.primitives.checks import ERRORS
from pullback.transforms.arguments import Function, check_callable, name_of


def disable_jit(disable: bool = True) -> AbstractContextManager[None]:
    """Run jitted functions and loops as plain Python, so that they can be stepped through."""
    return override("disable_jit", disable)


def checking_leaks() -> AbstractContextManager[None]:
    """Raise when a transformation ends while the program still holds one of its tracers. This is slow."""
    return override("check_tracer_leaks", True)


def ensure_compile_time_eval() -> AbstractContextManager[None]:
    """Run operations on concrete arrays at once, although a function is being staged."""
    return ambient_set(fold_constants=True)


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Accept a label for profilers, which changes no result. Equations keep their source lines instead."""
    if not isinstance(name, str):
        raise TypeError(f"named_scope: the name must be a string, but it is {name!r}.")
    yield


def named_call(fun: Function, *, name: str | None = None) -> Function:
    """Return `fun` wrapped in a `named_scope`."""
    check_callable("named_call", fun)
    return named_scope(name or name_of(fun))(fun)


def checking(*kinds: str) -> AbstractContextManager[None]:
    """In the `with` block, raise at the line that makes a "nan" or "inf", a bad "index" or a "div" by 0.

    The default is "nan" and "index". Jitted functions are compiled again, with the checks in their code.
    """
    if unknown := [kind for kind in kinds if not isinstance(kind, str) or kind not in ERRORS]:
        raise ValueError(
            f"checking: there is no check for {unknown[0]!r}. Choose among {', '.join(map(repr, ERRORS))}."
        )
    return override("checks", settings.checks.union(kinds or ("nan", "index")))


def progress(*, delay: float = 0.2, **options: Any) -> AbstractContextManager[None]:
    """Within the `with` block, show a bar for an outermost compiled loop once it has run for `delay` seconds.

    Nothing is compiled again. `options` go to `tqdm`.
    """
    return cpu.progress.showing_progress(delay, options)
