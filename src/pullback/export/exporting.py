"""`export`: traces a jitted function for one signature."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core.config import settings
from pullback.core.shape_specs import scope_of
from pullback.export.contents import Contents, check_solvable
from pullback.export.exported import DisabledSafetyCheck, Exported
from pullback.export.stripping import strip
from pullback.transforms.arguments import abstract_value
from pullback.transforms.jit import PjitFunction
from pullback.transforms.stages import Traced, Wrapped, shapes_of


def default_export_platform() -> str:
    """Return "cpu", the only platform."""
    return "cpu"


def _traced(fun_jit: Wrapped, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced:
    """Trace with the symbolic shapes that the function was jitted with, if it has any."""
    if not isinstance(fun_jit, PjitFunction) or fun_jit._tracing.specification is None:
        return fun_jit.trace(*args, **kwargs)
    leaves, in_tree, call = fun_jit._tracing.signature(args, kwargs)
    avals, _ = fun_jit._tracing.specification.applied(in_tree, list(map(abstract_value, leaves)))
    return call(fun_jit.trace, *shapes_of(in_tree, avals))  # type: ignore[no-any-return]


def export(
    fun_jit: Wrapped,
    *,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """Return the function that exports `fun_jit` for arguments like those that it is given.

    They may be arrays or `ShapeDtypeStruct`s, whose shapes may come from `symbolic_shape`.
    """
    if not isinstance(fun_jit, Wrapped):
        raise ValueError(
            f"export: Function to be exported must be the result of `jit`, but is {fun_jit!r}. "
            "Write export(jax.jit(f))."
        )
    if platforms is not None and set(platforms) != {"cpu"}:
        raise NotImplementedError(
            f"export: platforms is {platforms!r}, but pullback has only ['cpu']. Leave it out: a stored "
            "function runs on every processor that pullback does."
        )
    if not all(isinstance(check, DisabledSafetyCheck) for check in disabled_checks):
        raise TypeError(
            f"export: disabled_checks must hold DisabledSafetyChecks, but is {disabled_checks!r}."
        )

    def export_for(*args: Any, **kwargs: Any) -> Exported:
        traced = _traced(fun_jit, args, kwargs)
        name, jaxpr, call = traced.fun_name, traced.jaxpr, f"export of {traced.fun_name}"
        scope = scope_of(call, [size for aval in jaxpr.in_avals for size in aval.shape])
        check_solvable(call, traced.in_tree, jaxpr.in_avals, scope)
        checks, functions = tuple(map(str, disabled_checks)), (strip(name, jaxpr),)
        contents = Contents(
            name, settings.enable_x64, scope, checks, traced.in_tree, traced.out_tree, functions
        )
        return Exported(contents, jaxpr)

    return export_for
