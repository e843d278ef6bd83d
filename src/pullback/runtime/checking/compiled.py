"""Runs a compiled program with checks: a quick version, and only on suspicion the one that names a line."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pullback.core.jaxpr import Jaxpr
from pullback.core.pruning import dce_jaxpr, without_effects
from pullback.core.values import Array
from pullback.primitives.checks import CHECKED, Fault
from pullback.runtime.checking.eager import holds_invalid
from pullback.runtime.checking.instrumenting import Kinds, instrumented

Native = Callable[..., Any]


class CheckedProgram:
    """No operation may make what `strict` names, and no result may hold what `in_results` names."""

    def __init__(
        self, jaxpr: Jaxpr, strict: Kinds, in_results: Kinds, compiled: Callable[[Jaxpr], Native]
    ) -> None:
        self._jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
        self._strict, self._in_results, self._compiled = strict, sorted(in_results), compiled
        # A program that has other effects cannot be stopped halfway and run again.
        self._screens = self._jaxpr.effects <= {CHECKED}
        self._run = compiled(instrumented(self._jaxpr, strict, self._screens))

    @cached_property
    def _exact(self) -> Native:
        return self._compiled(instrumented(self._jaxpr, self._strict, False))

    def __call__(self, *args: Any) -> Sequence[Array] | None:
        try:
            results = self._run(*args)
        except ArithmeticError as error:
            if type(error) is not ArithmeticError:
                raise
            results = ...
        if results is ...:
            results = self._exact(*args)
            self._run = (
                self._exact
            )  # Harmless NaNs flow through this program, and would raise the alarm again.
        for kind in self._in_results:
            if holds_invalid(kind, results):
                self._compiled(instrumented(without_effects(self._jaxpr), frozenset({kind}), False))(*args)
                name = self._jaxpr.debug_info.func_name if self._jaxpr.debug_info else "a loop"
                raise Fault(
                    kind, f"the result of {name}, which had it from an argument or a constant,", None
                ).error()
        return results  # type: ignore[no-any-return]
